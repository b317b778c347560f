"""Settings of the votes and of the rerank."""

from typing import Literal

from pydantic import Field, model_validator

from recray.base.settings import Settings
from recray.data.settings import Source

BallotName = Literal["auto", "likelihood", "token", "order", "reason"]
Shortlist = Literal["model", "graph", "blend", "random"]
Prompt = Literal["persona", "plain"]
MAX_CANDIDATES = 26  # one letter each


class AugmentSettings(Settings):
    """The `augment.*` keys: the votes on new edges. docs/settings.md describes them."""

    votes: int = Field(10, ge=1, le=1000)
    quantile: float = Field(0.25, ge=0, le=1)
    candidates: int = Field(10, ge=2, le=MAX_CANDIDATES)
    top: int = Field(1, ge=1)
    edges: Source = None
    ballot: BallotName = "auto"
    few_shot: bool = True
    candidate_categories: bool = False
    history: int = Field(30, ge=1)
    temperature: float = Field(0.8, ge=0, le=2)
    early_stop: bool = True
    template: str | None = None

    @model_validator(mode="after")
    def _leaves_a_choice(self) -> "AugmentSettings":
        if self.top >= self.candidates:
            raise ValueError("augment.top must be less than augment.candidates")
        if self.template and self.ballot == "likelihood":
            raise ValueError("augment.template words the ballots with letters; the likelihood ballot has no template")
        return self


class RerankSettings(Settings):
    """The `rerank.*` keys. docs/settings.md describes them."""

    alpha: float | None = Field(None, ge=0, le=1)
    top: int = Field(20, ge=2, le=MAX_CANDIDATES)
    users: int = Field(600, ge=1)
    shortlist: Shortlist = "model"
    prompt: Prompt = "persona"
    fusion: Literal["rank", "score"] = "rank"
    ballot: BallotName = "auto"
    history: int = Field(10, ge=1)
    template: str | None = None
    compare: list[tuple[Shortlist, Prompt]] = Field(default_factory=list)

    @model_validator(mode="after")
    def _has_a_prompt_to_word(self) -> "RerankSettings":
        if self.template and self.ballot == "likelihood":
            raise ValueError("rerank.template words the ballots with letters; the likelihood ballot has no template")
        return self


class ProfileSettings(Settings):
    """The `profiles.*` keys, for the models that read an LLM's descriptions. docs/settings.md describes them."""

    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    limit: int | None = Field(None, ge=1)
    tokens: int = Field(96, ge=1)
    factors: list[str] = Field(default_factory=lambda: ["genre or kind", "style", "period", "audience"])

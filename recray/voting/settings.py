"""Settings of the votes and of the rerank."""

from typing import Literal

from pydantic import Field, model_validator

from recray.base.settings import Settings
from recray.data.settings import Source

BallotName = Literal["likelihood", "token", "order", "reason"]
Shortlist = Literal["model", "graph", "blend", "random"]
Prompt = Literal["persona", "plain"]
MAX_CANDIDATES = 26  # one letter each


class AugmentSettings(Settings):
    votes: int = Field(10, ge=1, le=1000)
    quantile: float = Field(0.25, ge=0, le=1)
    candidates: int = Field(10, ge=2, le=MAX_CANDIDATES)
    top: int = Field(1, ge=1)
    edges: Source = None
    ballot: BallotName = "token"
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
        return self


class RerankSettings(Settings):
    alpha: float | None = Field(None, ge=0, le=1)
    top: int = Field(20, ge=2, le=MAX_CANDIDATES)
    users: int = Field(600, ge=1)
    shortlist: Shortlist = "model"
    prompt: Prompt = "persona"
    fusion: Literal["rank", "score"] = "rank"
    ballot: BallotName = "token"
    history: int = Field(10, ge=1)
    template: str | None = None
    compare: list[tuple[Shortlist, Prompt]] = Field(default_factory=list)


class ProfileSettings(Settings):
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    limit: int | None = Field(None, ge=1)
    tokens: int = Field(96, ge=1)
    factors: list[str] = Field(default_factory=lambda: ["genre or kind", "style", "period", "audience"])

"""Settings of the reward ranker."""

from typing import Literal

from pydantic import Field, field_validator

from recray.base.settings import Settings
from recray.ranking.rankers import RANKERS


class SignalSettings(Settings):
    """The keys of `ranker` that shape the candidates and features. docs/settings.md explains each."""

    shortlist: int = Field(200, ge=20, le=2000)
    community: int = Field(50, ge=1)
    min_tag_count: int = Field(3, ge=1)
    ease_l2: float | None = Field(None, gt=0)


class RankerSettings(SignalSettings):
    """The `ranker` section."""

    name: str = "irl"
    members: list[str] = Field(default_factory=list)
    features: list[str] = Field(default_factory=list)
    learner: Literal["auto", "trees", "reward"] = "auto"
    targets: int = Field(30, ge=1)
    max_examples: int = Field(16000, ge=1)
    tail_bonus: float = 0.0
    hidden: int = Field(64, ge=1)
    ensemble: int = Field(4, ge=1)
    epochs: int = Field(12, ge=1)

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in (*RANKERS, "none"):
            raise ValueError(f"unknown ranker {name!r}; choose from {', '.join(RANKERS)} or none")
        return name

    @field_validator("features")
    @classmethod
    def _listed(cls, names: list[str]) -> list[str]:
        if names:
            from recray.ranking.features import FEATURES  # slow to import, and seldom needed here

            if unknown := [name for name in names if name not in FEATURES]:
                raise ValueError(f"unknown feature {unknown[0]!r}; choose from {', '.join(FEATURES)}")
        return names

    @property
    def signals(self) -> SignalSettings:
        """The settings that the signals depend on."""
        return SignalSettings(**{key: getattr(self, key) for key in SignalSettings.model_fields})

"""Settings of the reward ranker."""

from typing import Literal, get_args

from pydantic import Field

from recray.base.settings import Settings

RankerName = Literal["irl", "irl-mlp-graph", "irl-mlp", "irl-linear", "logreg-graph", "logreg"]
RANKERS: tuple[str, ...] = get_args(RankerName)


class SignalSettings(Settings):
    shortlist: int = Field(200, ge=20, le=2000)
    community: int = Field(50, ge=1)
    min_tag_count: int = Field(3, ge=1)
    ease_l2: float | None = Field(None, gt=0)


class RankerSettings(SignalSettings):
    name: RankerName | Literal["none"] = "irl"
    members: list[str] = Field(default_factory=list)
    targets: int = Field(30, ge=1)
    max_examples: int = Field(16000, ge=1)
    tail_bonus: float = 0.5
    hidden: int = Field(64, ge=1)
    ensemble: int = Field(4, ge=1)
    epochs: int = Field(12, ge=1)

    @property
    def signals(self) -> SignalSettings:
        return SignalSettings(**{key: getattr(self, key) for key in SignalSettings.model_fields})

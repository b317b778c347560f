"""The `study` and `experiment` sections of a job file."""

from typing import Any, Literal

from pydantic import Field, model_validator

from recray.base.settings import Settings


class Range(Settings):
    """Values from `low` to `high`: on a `log` scale, or in multiples of a `step`, or any."""

    low: float
    high: float
    log: bool = False
    step: float | None = Field(None, gt=0)

    @model_validator(mode="after")
    def _spans(self) -> "Range":
        if self.low >= self.high or (self.log and (self.low <= 0 or self.step)):
            raise ValueError("low must be below high; a log range must be above 0 and have no step")
        return self


class StudySettings(Settings):
    """The `study` section. docs/settings.md explains each key."""

    search: dict[str, list[Any] | Range] = Field(min_length=1)
    sampler: Literal["optuna", "grid"] = "optuna"
    trials: int = Field(20, ge=1, le=10_000)
    second_objective: Literal["aplt", "llm_cost"] | None = None
    grace: int | None = Field(8, ge=1)
    finalists: int = Field(3, ge=1)
    parallel: int | None = Field(None, ge=1)


class ExperimentSettings(Settings):
    """The `experiment` section. docs/settings.md explains each key."""

    seeds: list[int] = Field(default_factory=lambda: [0, 1, 2], min_length=1)
    variants: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    reference: str | None = None
    published: dict[str, float] = Field(default_factory=dict)

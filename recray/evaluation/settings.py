"""Settings of the evaluation."""

from typing import Literal

from pydantic import Field

from recray.base.settings import Settings


class EvaluationSettings(Settings):
    protocol: Literal["full", "sampled"] = "full"
    negatives: int = Field(99, ge=1, le=10_000)
    unknown_items: Literal["drop", "count"] = "drop"
    max_users: int = Field(20_000, ge=1)

    def describe(self) -> str:
        how = "full ranking" if self.protocol == "full" else f"1 positive among {self.negatives} sampled negatives"
        rule = "dropped" if self.unknown_items == "drop" else "counted"
        return f"{how}; held-out items with no training event are {rule}"

"""Settings of the evaluation."""

from typing import Literal, Self

from pydantic import Field

from recray.base.settings import Settings


class EvaluationSettings(Settings):
    """The `evaluation` section. docs/settings.md explains each key."""

    protocol: Literal["full", "sampled"] = "full"
    negatives: int = Field(99, ge=1, le=10_000)
    unknown_items: Literal["auto", "drop", "count"] = "auto"
    max_users: int = Field(20_000, ge=1)

    def resolved(self, by_time: bool) -> Self:
        """With `auto` settled. A split `by_time` counts all that users took, since a forecast must."""
        if self.unknown_items != "auto":
            return self
        return self.model_copy(update={"unknown_items": "count" if by_time else "drop"})

    def describe(self) -> str:
        """The protocol, in words."""
        how = "full ranking" if self.protocol == "full" else f"1 positive among {self.negatives} sampled negatives"
        rule = "dropped" if self.unknown_items == "drop" else "counted"
        return f"{how}; held-out items with no training event are {rule}"

"""The rules by which a log was read. They are saved with the model, so that later files are read alike."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict, Field

from recray.data.settings import DataSettings

USUAL_GUESTS = (
    *("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "Null", "null", "None", "none", "nil", "\\N"),
    *("(not set)", "(none)", "(null)", "(blank)", "undefined", "-", "?", "-1", "-1.0"),
    *(case(word) for word in ("guest", "anonymous", "unknown") for case in (str.lower, str.title, str.upper)),
    "00000000-0000-0000-0000-000000000000",
)


class Rules(BaseModel):
    """What the settings said, and what the log decided where they were silent.

    Attributes:
        columns: The log's column for each role, or `none`.
        day_first: The order in 01/02/2024.
        guests: The user ids that stand for nobody, if they are not `USUAL_GUESTS`.
        min_rating: The least rating of a like.
        zero_is_like: With no `min_rating`, whether a rating of 0 is a like. None leaves it to the file.
        types: The weight of each event type.
        integer_ids: The roles, of `user` and `item`, whose ids came in as numbers.
        item_columns: The catalogue's column for each role, or `none`.
        item_attributes: The catalogue's further columns, each with `number`, `date` or `text`.
        category_flags: The names of the catalogue's last columns, if those are one flag for each category.
    """

    model_config = ConfigDict(frozen=True, extra="ignore")

    columns: dict[str, str | None] = Field(default_factory=dict)
    day_first: bool | None = None
    guests: list[str] | None = None
    min_rating: float | None = None
    zero_is_like: bool | None = None
    types: dict[str, float] = Field(default_factory=dict)
    integer_ids: list[str] = Field(default_factory=list)
    item_columns: dict[str, str | None] = Field(default_factory=dict)
    item_attributes: dict[str, str] = Field(default_factory=dict)
    category_flags: list[str] = Field(default_factory=list)

    @staticmethod
    def of(settings: DataSettings) -> Rules:
        """The rules that `settings` give before any file is read."""
        given = settings.model_dump(include={"columns", "day_first", "guests", "min_rating", "types", "category_flags"})
        return Rules(**given, item_columns=settings.item_columns.model_dump(exclude={"attributes"}))

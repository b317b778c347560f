"""What the HTTP interface accepts and answers. The fields mean what the Python arguments of those names do."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

MAX_BODY_BYTES = 2**20
MAX_LISTS = 1_000  # in one request: users, or items to find neighbours for
MAX_K = 1_000
MAX_ROWS = 100_000  # lists times k
MAX_EVENTS = 10_000
MAX_LISTED = 50_000  # ids in `allow` or `deny`
MAX_ID_LENGTH = 1_000
MAX_FIELDS, MAX_VALUES = 20, 1_000  # in `where` or `where_not`


def _as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Id = Annotated[
    str, Field(max_length=MAX_ID_LENGTH), BeforeValidator(_as_text), WithJsonSchema({"type": ["string", "integer"]})
]
Cell = str | int | float | bool | None
Events = Annotated[list[dict[str, Cell]], Field(max_length=MAX_EVENTS)]
Items = Annotated[list[Id], Field(max_length=MAX_EVENTS)]
Values = Annotated[list[str | int | float], Field(max_length=MAX_VALUES), BeforeValidator(_as_list)]
Conditions = Annotated[dict[str, Values], Field(max_length=MAX_FIELDS)]


class Body(BaseModel):
    """What every request for lists has."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    k: int = Field(10, ge=1, le=MAX_K, description="The length of each list.")

    @property
    def lists(self) -> int:
        """How many lists are asked for."""
        raise NotImplementedError

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if self.lists > MAX_LISTS or self.lists * self.k > MAX_ROWS:
            raise ValueError(
                f"k: {self.lists:,} lists of {self.k:,} are too many. The limits are {MAX_LISTS:,} lists "
                f"and {MAX_ROWS:,} rows."
            )
        return self


class Filtered(Body):
    """A request for lists of items."""

    allow: list[Id] | None = Field(None, max_length=MAX_LISTED, description="The only items that may be listed.")
    deny: list[Id] | None = Field(None, max_length=MAX_LISTED, description="Items that may not be listed.")
    where: Conditions | None = Field(None, description='Such as {"category": ["Comedy"], "price": ["5..20"]}.')
    where_not: Conditions | None = Field(None, description="Leaves out the items that match any of these.")
    cap: int | dict[str, int] | None = Field(None, description='The most items of one kind: 2, or {"brand": 2}.')


class RecommendRequest(Filtered):
    """Give `users`, with or without their latest `events`; or a `history`; or a `basket`, with one user or none."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"users": ["u1"], "k": 10}]})

    users: list[Id] | None = Field(None, max_length=MAX_LISTS, description="An unknown user gets popular items.")
    events: Events | Items | dict[str, Items] | None = Field(
        None, description="Later events: rows like the log's, {user: [items]}, or one user's items."
    )
    history: Events | Items | dict[str, Items] | None = Field(
        None, description="Users' whole histories, in the same forms."
    )
    basket: Items | None = Field(None, description="Its own items are not recommended for it.")
    filter_seen: bool | None = Field(
        None, description="Whether to leave out what the user has had. Default: as trained."
    )
    explain: bool = Field(False, description="Adds a reason to each row.")
    rerank: bool = Field(True, description="Asks the LLM, if the model gives it weight.")

    @property
    def lists(self) -> int:
        """How many users are asked about. Rows of events count as one until the model has read them."""
        by_user = self.history or self.events
        return len(self.users) if self.users is not None else len(by_user) if isinstance(by_user, dict) else 1

    @model_validator(mode="after")
    def _asks_for_someone(self) -> Self:
        if self.users is None and self.events is None and self.history is None and self.basket is None:
            raise ValueError("users: give users, events, a history or a basket.")
        return self


class AboutItems(Body):
    """A request for a list for each of some items."""

    items: list[Id] = Field(max_length=MAX_LISTS)

    @property
    def lists(self) -> int:
        """How many items are asked about."""
        return len(self.items)


class TogetherRequest(AboutItems, Filtered):
    """Asks what is bought together with each item."""


class SimilarRequest(AboutItems, Filtered):
    """Asks for the items nearest to each item."""

    by_text: bool = Field(False, description="Compares the catalogue's text, not who took the items.")


class AudienceRequest(AboutItems):
    """Asks for the best users for each item."""

    filter_seen: bool | None = Field(
        None, description="Whether to leave out those who have had it. Default: as trained."
    )


class Row(BaseModel):
    """One place in a list."""

    item: str | int
    rank: int = Field(description="From 1.")
    score: float = Field(description="Orders one list, and means nothing across lists.")


class UserRow(Row):
    """A user and an item that suits them."""

    user: str | int


class Recommendation(UserRow):
    """An item for a user."""

    fallback: bool | None = Field(None, description="Present if any user has no known history, and true for those.")
    reason: str | None = Field(None, description="Present with `explain`.")


class SimilarRow(Row):
    """An item near `item`."""

    similar: str | int


class TogetherRow(Row):
    """An item that is bought with `item`."""

    together: str | int


class Answer(BaseModel):
    """What every answer may have."""

    notes: list[str] | None = Field(None, description="Present if some ids matched nothing, or the LLM was not used.")


class RecommendAnswer(Answer):
    """The lists, one after the other."""

    recommendations: list[Recommendation]


class SimilarAnswer(Answer):
    """The lists, one after the other."""

    similar: list[SimilarRow]


class TogetherAnswer(Answer):
    """The lists, one after the other."""

    together: list[TogetherRow]


class AudienceAnswer(Answer):
    """The lists, one after the other."""

    audience: list[UserRow]


class Problem(BaseModel):
    """Why a request was refused."""

    detail: str = Field(description="Opens with the field at fault, if there is one.")

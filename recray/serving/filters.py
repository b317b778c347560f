"""Which items a list may hold: by category, attribute or title word, and how many of one kind."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from recray.base.errors import InputError
from recray.base.parallel import blocks
from recray.data.interactions import incidence
from recray.data.window import CATEGORY_SEPARATOR, Window
from recray.models.scorer import Ranked, Rules

CATEGORY, TITLE = "category", "title"
CATEGORY_NAMES = {CATEGORY, "categories", "genre", "genres"}
WORD = re.compile(r"[^\W\d_]{3,}")
LINKING_WORDS = {"and", "for", "from", "the", "with"}  # they tell nothing of an item's kind
CAPPED_TOGETHER = 256  # lists, each of which may ban most of the catalogue
DEEPER = 5  # times k: how far down a later round looks
Conditions = Mapping[str, Any]
Top = Callable[[np.ndarray | slice, int, Rules], Ranked]  # the best k items for the given rows, within their rules


@dataclass(frozen=True)
class Kinds:
    """One way to sort items: `numbers` has each kind's number by its name, and `members` is items x kinds."""

    numbers: dict[str, int]
    members: sparse.csr_array

    @staticmethod
    def of(names: Iterable[Iterable[str]]) -> Kinds:
        """From the `names` of each item's kinds. Case makes no difference."""
        lists = [[_folded(name) for name in own if name.strip()] for own in names]
        kinds, distinct = pd.factorize(np.array([name for own in lists for name in own], object))
        items = np.repeat(np.arange(len(lists)), [len(own) for own in lists])
        numbers = {name: number for number, name in enumerate(distinct)}
        return Kinds(numbers, incidence(items, kinds, (len(lists), len(distinct))))


@dataclass(frozen=True)
class Cap:
    """At most `limits[kind]` items of each kind in a list. `members` is items x kinds."""

    members: sparse.csr_array
    limits: np.ndarray

    def top(self, top: Top, count: int, k: int, rules: Rules) -> Ranked:
        """`count` lists of `k` in the order of `top`, passing over each item whose kind has had its share."""
        rows = np.arange(count)
        return Ranked.join([self._block(top, rows[block], k, rules[block]) for block in blocks(count, CAPPED_TOGETHER)])

    def _block(self, top: Top, rows: np.ndarray, k: int, rules: Rules) -> Ranked:
        lists = Ranked(np.full((len(rows), k), -1, np.int32), np.full((len(rows), k), -np.inf, np.float32))
        short, depth, left = np.arange(len(rows)), k, rules
        while len(short):
            found = top(rows[short], depth, left)
            grew = [
                self._extend(lists.items[row], lists.scores[row], zip(items, scores, strict=True))
                for row, items, scores in zip(short, found.items, found.scores, strict=True)
            ]
            short = short[np.array(grew) & (lists.items[short, -1] < 0) & (found.items[:, -1] >= 0)]
            # Whatever was passed over is banned, so each round adds at least its first item.
            depth, left = min(DEEPER * k, self.members.shape[0]), self._without_full(lists[short], rules[short])
        return Ranked(lists.items, np.minimum.accumulate(lists.scores, axis=1))

    def _extend(self, items: np.ndarray, scores: np.ndarray, found: Iterable[tuple[int, float]]) -> bool:
        """Adds to one list's `items` and `scores` those of `found` that it has room for. Whether there were any."""
        starts, kinds, taken = self.members.indptr, self.members.indices, np.zeros(len(self.limits), int)
        first = length = int((items >= 0).sum())
        for item in items[:length]:
            taken[kinds[starts[item] : starts[item + 1]]] += 1
        for item, score in found:
            if item < 0 or length == len(items):
                break
            its = kinds[starts[item] : starts[item + 1]]
            if (taken[its] < self.limits[its]).all():
                taken[its] += 1
                items[length], scores[length] = item, score
                length += 1
        return length > first

    def _without_full(self, lists: Ranked, rules: Rules) -> Rules:
        rows, places = np.nonzero(lists.items >= 0)
        listed = incidence(rows, lists.items[rows, places], (len(lists.items), self.members.shape[0]))
        full = listed @ self.members
        full.data = (full.data >= self.limits[full.indices]).astype(np.float32)
        full.eliminate_zeros()
        banned = listed + full @ self.members.T
        return Rules(banned if rules.banned is None else banned + rules.banned, rules.allowed)


class Catalogue:
    """The items of a `window`, by their categories, attributes and title words."""

    def __init__(self, window: Window) -> None:
        self._window, self._kinds = window, dict[str, Kinds]()

    @cached_property
    def _numbers(self) -> dict[str, np.ndarray]:
        facts = self._window.item_attributes
        return {} if facts is None else dict(zip(map(_folded, facts.number_names), facts.numbers.T, strict=True))

    @cached_property
    def fields(self) -> list[str]:
        """What a filter or a cap can name."""
        window, facts = self._window, self._window.item_attributes
        texts = [name for name, values in {CATEGORY: window.categories, TITLE: window.titles}.items() if any(values)]
        return [*texts, *map(_folded, facts.label_names if facts else []), *self._numbers]

    def flags(self, where: Conditions | None, where_not: Conditions | None) -> np.ndarray:
        """Flags the items that meet every condition of `where`, and none of `where_not`."""
        flags = np.ones(len(self._window.item_ids), bool)
        for key, conditions in {"where": where, "where_not": where_not}.items():
            if not isinstance(conditions, Mapping | None):
                raise InputError(f'{key}: expected fields and their values, as in {{"category": "Comedy"}}.')
            for name, wanted in (conditions or {}).items():
                many = isinstance(wanted, Iterable) and not isinstance(wanted, str)
                matching = self._matching(key, self._field(key, name), list(wanted) if many else [wanted])
                flags &= matching if key == "where" else ~matching
        return flags

    def cap(self, given: int | Mapping[str, int]) -> Cap:
        """The cap for a limit on each `given` field. A bare limit is on categories, or on title words without them."""
        limits = given if isinstance(given, Mapping) else {CATEGORY if CATEGORY in self.fields else TITLE: given}
        for limit in limits.values():
            if isinstance(limit, bool) or not isinstance(limit, int | np.integer) or limit < 1:
                raise InputError(f"cap: a limit is a whole number of at least 1, not {limit!r}.")
        members = [self.kinds(self._field("cap", name)).members for name in limits]
        most = [min(limit, len(self._window.item_ids)) for limit in limits.values()]
        joined = members[0] if len(members) == 1 else sparse.hstack(members, format="csr")
        return Cap(joined, np.repeat(most, [part.shape[1] for part in members]))

    def kinds(self, field: str) -> Kinds:
        """The items by their values of one of the `fields`."""
        if field not in self._kinds:
            self._kinds[field] = Kinds.of(self._values(field))
        return self._kinds[field]

    def _values(self, field: str) -> Iterable[Iterable[str]]:
        window, facts = self._window, self._window.item_attributes
        if field in self._numbers:
            return ([] if np.isnan(value) else [str(value)] for value in self._numbers[field].tolist())
        if facts and field in (names := list(map(_folded, facts.label_names))):
            column = names.index(field)
            return ([facts.label_values[column][label]] if label >= 0 else [] for label in facts.labels[:, column])
        if field == TITLE:
            return map(_words, window.titles)
        return (text.split(CATEGORY_SEPARATOR) for text in window.categories)

    def _field(self, key: str, name: object) -> str:
        field = _folded(name)
        if field not in self.fields and field in CATEGORY_NAMES:
            field = CATEGORY
        if field not in self.fields:
            known = f"It has {', '.join(self.fields)}." if self.fields else "The model was trained without one."
            raise InputError(f"{key}: the catalogue has no {name!r}. {known}")
        return field

    def _matching(self, key: str, field: str, wanted: list[Any]) -> np.ndarray:
        flags = np.zeros(len(self._window.item_ids), bool)
        if field in self._numbers:
            for value in wanted:
                low, high = _bounds(f"{key}.{field}", value)
                flags |= (self._numbers[field] >= low) & (self._numbers[field] <= high)
            return flags
        kinds = self.kinds(field)
        chosen = np.zeros(len(kinds.numbers), np.float32)
        for value in wanted:
            if _folded(value) not in kinds.numbers:
                near = difflib.get_close_matches(_folded(value)[:100], list(kinds.numbers)[:5000], cutoff=0.3)
                what = "title word" if field == TITLE else field
                raise InputError(f"{key}: no item has the {what} {value!r}." + f" The nearest are {near}." * bool(near))
            chosen[kinds.numbers[_folded(value)]] = 1
        return kinds.members @ chosen > 0


def _folded(value: object) -> str:
    return str(value).strip().casefold()


def _words(title: str) -> list[str]:
    return [word for word in WORD.findall(title.casefold()) if word not in LINKING_WORDS]


def _bounds(key: str, value: object) -> tuple[np.float32, np.float32]:
    """The ends of a range such as `5..20`, `5..` or `..20`. A number is both."""
    low, dots, high = str(value).partition("..")
    try:
        ends = (float(low or "-inf"), float(high or "inf")) if dots else (float(low), float(low))
    except ValueError:
        raise InputError(f"{key}: expected a number or a range such as 5..20, not {value!r}.") from None
    with np.errstate(over="ignore"):
        return np.float32(ends[0]), np.float32(ends[1])

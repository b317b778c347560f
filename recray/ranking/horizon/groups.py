"""Groups of items, such as categories and brands, and segments of users, such as age bands."""

from itertools import combinations

import numpy as np
from scipy import sparse, special

from recray.base.codec import record
from recray.data.interactions import incidence, row_ids
from recray.data.window import Attributes, Window
from recray.models.takings import Takings, fade

MOST_COLUMNS = 8  # of each table's labels, and of the users' numbers
MOST_SEGMENTS = 24  # the commonest values of a user attribute
NUMBER_BANDS = 4
CROSSED = 3  # groupings
GROUP_TRAITS = ("item trend, 1/4 over 16", "item repeats within a horizon")
PRIOR_USERS = 3.0


@record
class Grouping:
    """One way to sort the items into groups. An item is in one group at most.

    Args:
        members: Items x groups, ones.
        item_shares: Each item's part of its group's recent takings; NaN for an item in no group.
        group_shares: For each item, its group's part of all recent takings.
        traits: For each item, its group's mean of some item traits.
    """

    members: sparse.csr_array
    item_shares: np.ndarray
    group_shares: np.ndarray
    traits: dict[str, np.ndarray]


def _grouping(labels: np.ndarray, recent: np.ndarray, traits: dict[str, np.ndarray]) -> Grouping:
    grouped = np.flatnonzero(labels >= 0)
    members = incidence(grouped, labels[grouped], (len(labels), labels.max() + 1))
    totals = np.where(labels >= 0, members @ (members.T @ recent), np.nan)
    means = {name: members @ (members.T @ (recent * traits[name])) / totals for name in GROUP_TRAITS}
    return Grouping(members, recent / totals, totals / recent.sum(), means)


def _category_labels(categories: sparse.csr_array) -> dict[str, np.ndarray]:
    """Each item's commonest and rarest category. The columns of `categories` come commonest first."""
    rows = row_ids(categories)
    broad, narrow = np.full(categories.shape[0], categories.shape[1]), np.full(categories.shape[0], -1)
    np.minimum.at(broad, rows, categories.indices)
    np.maximum.at(narrow, rows, categories.indices)
    return {"broad category": np.where(narrow >= 0, broad, -1), "narrow category": narrow}


def _renumbered(labels: np.ndarray) -> np.ndarray:
    """The same groups, numbered from zero in the order of their first items."""
    grouped = labels >= 0
    _, firsts, numbers = np.unique(labels[grouped], return_index=True, return_inverse=True)
    found = np.full(len(labels), -1)
    found[grouped] = np.argsort(np.argsort(firsts))[numbers]
    return found


def _distinct(labels: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Without the groupings that repeat an earlier one, or that put no two items together."""
    kept: dict[str, np.ndarray] = {}
    for name, column in labels.items():
        column = _renumbered(column)
        shared = column.max(initial=-1) + 1 < (column >= 0).sum()
        if shared and not any(np.array_equal(column, other) for other in kept.values()):
            kept[name] = column
    return kept


def _crossed(labels: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Pairs of the finest groupings. One kind of item by one maker, say, is a product line."""

    def fineness(name: str) -> float:
        return float(special.entr(np.bincount(labels[name] + 1) / len(labels[name])).sum())

    finest = sorted(sorted(labels, key=fineness)[-CROSSED:])
    return {
        f"{first} and {second}": np.where(
            labels[first] >= 0, labels[first] * (len(labels[first]) + 1) + labels[second] + 1, -1
        )
        for first, second in combinations(finest, 2)
    }


def fit_groupings(
    window: Window, categories: sparse.csr_array, recent: np.ndarray, traits: dict[str, np.ndarray]
) -> dict[str, Grouping]:
    """The groupings by category, by shared title, and by each categorical attribute.

    Args:
        window: Gives the titles and attributes.
        categories: Items x categories, the commonest first.
        recent: Each item's recent takings, above zero.
        traits: The items'.
    """
    labels = _category_labels(categories)
    numbers: dict[str, int] = {}
    titles = np.array([numbers.setdefault(title, len(numbers)) if title else -1 for title in window.titles])
    if len(numbers) < (titles >= 0).sum() / 2:  # the titles name kinds of item
        labels["title"] = titles
    if (attributes := window.item_attributes) is not None:
        for name, column in zip(attributes.label_names[:MOST_COLUMNS], attributes.labels.T, strict=False):
            labels[f"attribute {name}"] = column
    labels = _distinct(labels)
    return {name: _grouping(column, recent, traits) for name, column in _distinct(labels | _crossed(labels)).items()}


@record
class Segments:
    """One way to sort the users into segments, with what each segment favours.

    Args:
        of_user: Each user's segment, or -1.
        lifts: Segments x head items: the logarithm of how much more the segment takes the item than others do.
    """

    of_user: np.ndarray
    lifts: np.ndarray


def _segment_columns(attributes: Attributes) -> dict[str, np.ndarray]:
    columns = {}
    for name, labels in zip(attributes.label_names[:MOST_COLUMNS], attributes.labels.T, strict=False):
        commonest = np.argsort(-np.bincount(labels[labels >= 0]), kind="stable")[:MOST_SEGMENTS]
        places = np.full(labels.max(initial=0) + 2, -1)  # the last entry answers for -1
        places[commonest] = np.arange(len(commonest))
        columns[name] = places[labels]
    for name, values in zip(attributes.number_names[:MOST_COLUMNS], attributes.numbers.T, strict=False):
        known = ~np.isnan(values)
        if known.any():
            edges = np.quantile(values[known], np.arange(1, NUMBER_BANDS) / NUMBER_BANDS)
            columns[name] = np.where(known, np.searchsorted(edges, values), -1)
    return {name: column for name, column in columns.items() if column.max(initial=-1) >= 0}


def fit_segments(attributes: Attributes | None, takings: Takings, head: np.ndarray) -> dict[str, Segments]:
    """The segments by each user attribute. Numbers are cut into bands.

    Args:
        attributes: The users' table, if there is one.
        takings: The window's events.
        head: The items whose lifts are kept.
    """
    if attributes is None:
        return {}
    taken = takings.matrix(fade(takings.ages[takings.lasts], 4.0))[:, head]
    found = {}
    for name, of_user in _segment_columns(attributes).items():
        known = np.flatnonzero(of_user >= 0)
        counts = (incidence(of_user[known], known, (of_user.max() + 1, len(of_user))) @ taken).toarray()
        expected = np.outer(counts.sum(1), counts.sum(0)) / max(counts.sum(), 1e-9)
        lifts = np.log((counts + PRIOR_USERS) / (expected + PRIOR_USERS))
        found[name] = Segments(of_user.astype(np.int8), lifts.astype(np.float32))
    return found

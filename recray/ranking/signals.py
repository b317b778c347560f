"""What the features are computed from. All of it is fitted on one window of events."""

import re
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from recray.base.codec import record
from recray.base.seeds import sample
from recray.data.interactions import Interactions, offsets
from recray.data.window import Window
from recray.models.item_item import Ease, Neighbours, neighbour_count
from recray.models.nearest import unit
from recray.models.products import cooccurrence, dense_product
from recray.ranking.knowledge import Knowledge, build_knowledge, similar_rows
from recray.ranking.scaling import standardised
from recray.ranking.settings import SignalSettings

PROFILE_WIDTH = 32  # the commonest categories, which enter the features one by one
COMMUNITY_POOL = 20_000
TRAIT_NAMES = ("popularity", "year", "rating", "era", "takers' activity", "place in a history")
YEAR = re.compile(r"\((1[89]\d\d|20\d\d)\)")


@record
class Signals:
    """The fitted statistics of one window."""

    popularity: np.ndarray  # each item's events
    knowledge: Knowledge
    neighbours: dict[str, sparse.csr_array]  # items x items
    vectors: dict[str, np.ndarray]  # items x width, of unit length
    traits: np.ndarray  # items x TRAIT_NAMES, standardised; zero where unknown
    tastes: np.ndarray  # items x width: what users' profiles are sums of
    item_times: np.ndarray  # the events' times, by item and then by time; empty if the log has none
    mean_rating: float
    rating_spread: float
    pool: np.ndarray  # the sample of users that communities are drawn from
    pool_profiles: np.ndarray
    pool_items: sparse.csr_array  # pool x items: ones
    pool_ratings: sparse.csr_array  # pool x items: in standard deviations from the mean
    shortlist: int
    community: int

    @property
    def n_items(self) -> int:
        """How many items the window knows."""
        return len(self.popularity)

    @cached_property
    def item_starts(self) -> np.ndarray:
        """Where each item's `item_times` start."""
        return offsets(self.popularity)

    @cached_property
    def identity(self) -> sparse.csr_array:
        """Items x items."""
        return sparse.eye_array(self.n_items, format="csr", dtype=np.float32)

    @cached_property
    def squared_traits(self) -> np.ndarray:
        """For the traits' variance within a history."""
        return self.traits**2

    @cached_property
    def taste_names(self) -> list[str]:
        """The commonest categories, or the factors that stand in for them."""
        return list(self.knowledge.category_names[:PROFILE_WIDTH]) or [f"factor {n}" for n in range(PROFILE_WIDTH)]

    @cached_property
    def span(self) -> float:
        """The nanoseconds from the first event to the last."""
        return float(self.item_times.max()) - float(self.item_times.min())

    def liking(self, ratings: np.ndarray) -> np.ndarray:
        """Ratings in standard deviations from the mean; zero where there is none."""
        return np.nan_to_num((ratings - self.mean_rating) / self.rating_spread)


def from_events(events: Interactions, pool: np.ndarray) -> dict[str, Any]:
    """The fields of `Signals` that are plain summaries of the `events`, given the `pool` of users."""
    rated = events.ratings[~np.isnan(events.ratings)]
    mean = float(rated.mean()) if len(rated) else 0.0
    spread = float(np.sqrt(np.mean(np.nan_to_num(events.ratings - mean) ** 2))) or 1.0
    pooled = events.queries(pool).histories(events.n_items)
    liking = np.nan_to_num((pooled.ratings - mean) / spread)
    return {
        "popularity": events.popularity,
        "mean_rating": mean,
        "rating_spread": spread,
        "pool": pool,
        "pool_items": pooled.matrix,
        "pool_ratings": sparse.csr_array((liking, pooled.items, pooled.indptr.astype(np.int32)), pooled.matrix.shape),
    }


def _standardised(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Zero where unknown, and everywhere if the known values are all alike."""
    if not known.any() or not values[known].std() > 1e-9:
        return np.zeros(len(values))
    scores = standardised(np.where(known, values, 0).astype(float)[None, :, None], known[None], least_spread=0)
    return np.where(known, scores[0, :, 0], 0)


def _traits(window: Window) -> np.ndarray:
    """Popularity; a year in the title; mean rating; and when, by whom and how late in a history an item is taken."""
    events = window.events
    counts, lengths = events.popularity, np.repeat(events.lengths, events.lengths)
    years = np.array([int(found[-1]) if (found := YEAR.findall(title)) else 0 for title in window.titles])

    def item_mean(values: np.ndarray, prior: float) -> np.ndarray:
        centred = _standardised(values.astype(float), ~np.isnan(values))
        return _standardised(np.bincount(events.items, centred, events.n_items) / (counts + prior), counts > 0)

    columns = [
        _standardised(np.log1p(counts), counts >= 0),
        _standardised(-np.log(years.max(initial=0) + 3 - years), years > 0),
        item_mean(events.ratings, 3),
        item_mean(events.times, 0.1),
        item_mean(np.log(lengths), 1),
        item_mean(np.log(lengths - events.steps_back), 1),
    ]
    return np.column_stack(columns).astype(np.float32)


def factors(matrix: sparse.csr_array, width: int, seed: int) -> np.ndarray:
    """The leading directions of a symmetric `matrix`, `width` of them, by subspace iteration from a `seed`."""
    basis = np.random.default_rng(seed).standard_normal((matrix.shape[0], width), np.float32)
    for _ in range(4):
        basis = np.ascontiguousarray(np.linalg.qr(dense_product(matrix, basis))[0])
    return unit(dense_product(matrix, basis))


def fit_signals(
    window: Window,
    item_item: Ease | Neighbours,
    settings: SignalSettings,
    seed: int,
    knowledge: Knowledge | None = None,
) -> Signals:
    """Fits them on a `window`, given its `item_item` model and perhaps its `knowledge`. The `seed` draws the pool."""
    events, knowledge = window.events, knowledge or build_knowledge(window, settings.min_tag_count)
    k = neighbour_count(events.n_items)
    near, far = 1 / np.arange(1, 11), 1 / np.sqrt(np.arange(1, 51))
    neighbours = {
        "together": item_item.strongest(k),
        "next": cooccurrence(events, 0 * near, near, 0.5, k),
        "near": cooccurrence(events, near, near, 0.5, k),
        "around": cooccurrence(events, far, far, 0.5, k),
        "text": similar_rows(knowledge.text),
    }
    around = neighbours["around"]
    vectors = {"sequence": factors((around + around.T).tocsr(), 64, seed)}
    if knowledge.categories.nnz:
        tastes = knowledge.categories[:, :PROFILE_WIDTH].toarray()
    else:
        tastes = np.ascontiguousarray(vectors["sequence"][:, :PROFILE_WIDTH])
    pool = sample(np.flatnonzero(events.lengths), COMMUNITY_POOL, seed, "community")
    times = events.times[np.lexsort((events.times, events.items))] if events.times.any() else events.times[:0]
    summaries = from_events(events, pool)
    return Signals(
        knowledge=knowledge,
        neighbours=neighbours,
        vectors=vectors,
        traits=_traits(window),
        tastes=tastes,
        item_times=times,
        pool_profiles=unit(summaries["pool_items"] @ tastes),
        shortlist=settings.shortlist,
        community=settings.community,
        **summaries,
    )

"""What the features are computed from. All of it is fitted on one window of events."""

import re
from functools import cached_property

import numpy as np
from scipy import sparse

from recray.base.codec import record
from recray.base.seeds import sample
from recray.data.interactions import Interactions, offsets
from recray.data.window import Window
from recray.models.item_item import Ease, Neighbours, neighbour_count, product
from recray.models.nearest import unit
from recray.models.products import cooccurrence
from recray.ranking.knowledge import Knowledge, build_knowledge, similar_rows
from recray.ranking.settings import SignalSettings

PROFILE_WIDTH = 32  # the commonest categories, which enter the features one by one
COMMUNITY_POOL = 20_000
YEAR = re.compile(r"\((1[89]\d\d|20\d\d)\)")


@record
class Signals:
    events: Interactions
    knowledge: Knowledge
    neighbours: dict[str, sparse.csr_array]  # items x items
    vectors: dict[str, np.ndarray]  # items x width, of unit length
    traits: np.ndarray  # items x traits, standardised; zero where unknown
    tastes: np.ndarray  # items x width: what users' profiles are sums of
    pool: np.ndarray  # the users that communities are drawn from
    pool_profiles: np.ndarray
    item_times: np.ndarray  # the events' times, by item and then by time; empty if the log has none
    shortlist: int
    community: int

    @cached_property
    def item_starts(self) -> np.ndarray:
        return offsets(self.events.popularity)

    @cached_property
    def identity(self) -> sparse.csr_array:
        return sparse.eye_array(self.events.n_items, format="csr", dtype=np.float32)

    @cached_property
    def squared_traits(self) -> np.ndarray:
        return self.traits**2

    @cached_property
    def span(self) -> float:
        return float(self.item_times.max()) - float(self.item_times.min())

    @cached_property
    def mean_rating(self) -> float:
        rated = self.events.ratings[~np.isnan(self.events.ratings)]
        return float(rated.mean()) if len(rated) else 0.0

    @cached_property
    def rating_spread(self) -> float:
        return float(np.sqrt(np.mean(np.nan_to_num(self.events.ratings - self.mean_rating) ** 2))) or 1.0

    def liking(self, ratings: np.ndarray) -> np.ndarray:
        """Ratings in standard deviations from the mean; zero where there is none."""
        return np.nan_to_num((ratings - self.mean_rating) / self.rating_spread)

    @cached_property
    def rated(self) -> sparse.csr_array:
        events = self.events
        parts = self.liking(events.ratings), events.items, events.indptr.astype(np.int32)
        return sparse.csr_array(parts, shape=(events.n_users, events.n_items))


def _standardised(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    if not known.any() or not values[known].std() > 1e-9:
        return np.zeros(len(values))
    return np.where(known, (values - values[known].mean()) / values[known].std(), 0)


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


def _factors(matrix: sparse.csr_array, width: int, seed: int) -> np.ndarray:
    """The leading directions of a symmetric matrix, by subspace iteration. They smooth over pairs never seen."""
    basis = np.random.default_rng(seed).standard_normal((matrix.shape[0], width), np.float32)
    for _ in range(4):
        basis = np.ascontiguousarray(np.linalg.qr(product(matrix, basis).numpy())[0])
    return unit(product(matrix, basis).numpy())


def fit_signals(window: Window, item_item: Ease | Neighbours, settings: SignalSettings, seed: int) -> Signals:
    events, knowledge = window.events, build_knowledge(window, settings.min_tag_count)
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
    vectors = {"sequence": _factors((around + around.T).tocsr(), 64, seed)}
    if knowledge.categories.nnz:
        tastes = knowledge.categories[:, :PROFILE_WIDTH].toarray()
    else:
        tastes = np.ascontiguousarray(vectors["sequence"][:, :PROFILE_WIDTH])
    pool = sample(np.flatnonzero(events.lengths), COMMUNITY_POOL, seed, "community")
    times = events.times[np.lexsort((events.times, events.items))] if events.times.any() else events.times[:0]
    profiles = unit(events.matrix[pool] @ tastes)
    sizes = settings.shortlist, settings.community
    return Signals(events, knowledge, neighbours, vectors, _traits(window), tastes, pool, profiles, times, *sizes)

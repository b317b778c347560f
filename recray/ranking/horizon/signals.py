"""What the horizon ranker's candidates and features are computed from. All of it is fitted on one window."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from recray.base.codec import record
from recray.data.interactions import Interactions, incidence, row_ids
from recray.data.window import Attributes, Window
from recray.models.item_item import ease_weights, neighbour_count
from recray.models.popularity import Popularity
from recray.models.products import cooccurrence, to_csr, top_product
from recray.models.recent import present_of, trend_counts
from recray.models.scorer import Rules
from recray.models.takings import Takings, fade
from recray.ranking.horizon.groups import Grouping, Segments, fit_groupings, fit_segments
from recray.ranking.horizon.items import UNSEEN_USERS, item_traits
from recray.ranking.knowledge import Knowledge, build_knowledge
from recray.ranking.settings import SignalSettings
from recray.ranking.signals import factors

HEAD_ITEMS = 3000  # EASE is fitted on the items most taken lately, so its cost does not grow with the catalogue
MOST_NEIGHBOURS = 100
LARGEST_BASKET = 200  # a larger one says little about any two of its items, and costs its size squared
VECTOR_WIDTH = 48
LEADERS = 100  # the items that a word or a group puts forward as candidates
BASKET_HALF_LIFE = 3.0  # in horizons


@record
class HorizonSignals:
    """Everything that is learnt from a window without targets. It holds no user's history.

    Args:
        end: The present, in nanoseconds.
        horizon: How far ahead the lists are meant for, in nanoseconds.
        trending: The chart of what most users have taken lately.
        popularity: Each item's events.
        traits: Named columns with a value for each item.
        head: The items that `ease` covers, in rising order.
        ease: EASE's weights, head x head.
        momentum: For each item, the square root of the part of its users that are recent.
        neighbours: Items x items matrices, by name.
        vectors: Items x width, of unit length: the leading directions of the `around` neighbours.
        text: Items x words, TF-IDF rows of unit length.
        word_leaders: Words x items: the few items that each word puts forward.
        unsold_leaders: The same, among the items that have no events.
        groupings: The ways to group the items, by name.
        group_leaders: The groups of all groupings x items: each group's most taken items, with their shares.
        segments: The ways to group the users, by name.
        user_numbers: The users' numeric attributes, by name.
        newest: A chart of the items that have had the most users for their short life.
        mean_rating: Of the window's events; zero if none has a rating.
        rating_spread: Their standard deviation, or one.
        n_types: How many kinds of event there are.
    """

    end: int
    horizon: int
    trending: Popularity
    popularity: np.ndarray
    traits: dict[str, np.ndarray]
    head: np.ndarray
    ease: np.ndarray
    momentum: np.ndarray
    neighbours: dict[str, sparse.csr_array]
    vectors: np.ndarray
    text: sparse.csr_array
    word_leaders: sparse.csr_array
    unsold_leaders: sparse.csr_array
    groupings: dict[str, Grouping]
    group_leaders: sparse.csr_array
    segments: dict[str, Segments]
    user_numbers: dict[str, np.ndarray]
    newest: Popularity
    mean_rating: float
    rating_spread: float
    n_types: int

    @property
    def n_items(self) -> int:
        return self.trending.n_items

    @cached_property
    def identity(self) -> sparse.csr_array:
        """Items x items."""
        return sparse.eye_array(self.n_items, format="csr", dtype=np.float32)

    @cached_property
    def head_places(self) -> np.ndarray:
        """Each item's place in `head`, or -1."""
        places = np.full(self.n_items, -1, np.int32)
        places[self.head] = np.arange(len(self.head))
        return places

    @cached_property
    def memberships(self) -> sparse.csr_array:
        """Items x the groups of all groupings."""
        return _side_by_side([grouping.members for grouping in self.groupings.values()], self.n_items)


def _side_by_side(matrices: list[sparse.csr_array], n_rows: int) -> sparse.csr_array:
    return sparse.hstack([sparse.csr_array((n_rows, 0), dtype=np.float32), *matrices], format="csr")


def _baskets(takings: Takings, guests: Interactions | None, end: int, horizon: int) -> sparse.csr_array:
    """Baskets x items, users' and guests', each with a weight that fades and falls with the basket's size."""
    events = takings.events
    numbers = takings.event_visits
    if events.baskets is not None:
        own_numbers = np.where(events.baskets >= 0, events.baskets, -1 - takings.event_visits)
        numbers = np.unique((events.users.astype(np.int64) << 32) + own_numbers, return_inverse=True)[1]
    items, ages = events.items, takings.event_ages
    if guests is not None:
        numbers = np.concatenate([numbers, numbers.max(initial=-1) + 1 + guests.users])
        items = np.concatenate([items, guests.items])
        ages = np.concatenate([ages, np.maximum(end - guests.times, 0) / horizon])
    baskets = incidence(numbers, items, (numbers.max(initial=-1) + 1, events.n_items))
    basket_ages = np.zeros(baskets.shape[0], np.float32)
    basket_ages[numbers] = ages
    sizes = np.diff(baskets.indptr)
    weights = fade(basket_ages, BASKET_HALF_LIFE) / np.sqrt(sizes + 1) * (sizes > 1) * (sizes <= LARGEST_BASKET)
    baskets.data[:] = np.sqrt(weights)[row_ids(baskets)]
    baskets.eliminate_zeros()
    return baskets


def cosine_neighbours(rows: sparse.csr_array, k: int) -> sparse.csr_array:
    """Each item's `k` closest others, by the shrunk cosine of their columns in `rows`."""
    n_items = rows.shape[1]
    norms = np.sqrt(np.bincount(rows.indices, rows.data**2, n_items) + 1).astype(np.float32)
    scaled = sparse.csr_array((rows.data / norms[rows.indices], rows.indices, rows.indptr), shape=rows.shape)
    others = Rules(sparse.eye_array(n_items, format="csr"))
    return to_csr(top_product(scaled.T.tocsr(), scaled, k, others), n_items)


def _leaders(members: sparse.csr_array, strengths: np.ndarray) -> sparse.csr_array:
    """For each column of an items x columns matrix, its strongest items."""
    n_items = len(strengths)
    weighting = sparse.diags_array(np.nan_to_num(strengths), format="csr")
    return to_csr(top_product(members.T.tocsr(), weighting, min(LEADERS, n_items), Rules()), n_items)


def _user_numbers(attributes: Attributes | None) -> dict[str, np.ndarray]:
    if attributes is None:
        return {}
    return {
        name: np.arcsinh(values) for name, values in zip(attributes.number_names, attributes.numbers.T, strict=True)
    }


def fit_horizon_signals(
    window: Window, horizon: int, settings: SignalSettings, knowledge: Knowledge | None = None
) -> HorizonSignals:
    """Fits the signals. No targets are needed, so a trained ranker can be given those of a newer window.

    Args:
        window: What may be known. Its `end` is the present; without one, that is its last event's time.
        horizon: How far ahead the lists are meant for, in nanoseconds.
        settings: The ranker's.
        knowledge: That of the window's catalogue, if it is already built.
    """
    events = window.events
    end = present_of(window)
    knowledge = knowledge or build_knowledge(window, settings.min_tag_count)
    takings = Takings(events, end, horizon)
    last_ages = takings.ages[takings.lasts]
    users_ever, users_lately = takings.by_item(np.ones(len(last_ages))), takings.by_item(fade(last_ages, 0.5))
    recent = takings.by_item(fade(last_ages, 1.0)) + np.float32(UNSEEN_USERS)

    by_activity = np.argsort(-takings.by_item(fade(last_ages, 2.0)), kind="stable")[:HEAD_ITEMS]
    head = np.sort(by_activity[users_ever[by_activity] > 0]).astype(np.int32)
    pair_weights = np.maximum.reduceat(takings.weights, takings.firsts) if len(events) else takings.weights
    taken = takings.matrix(pair_weights / pair_weights.max(initial=1e-9))

    k = min(neighbour_count(events.n_items), MOST_NEIGHBOURS)
    near, far = 1 / np.arange(1, 6), 1 / np.sqrt(np.arange(1, 31))
    neighbours = {
        "basket": cosine_neighbours(_baskets(takings, window.guests, end, horizon), k),
        "next": cooccurrence(events, before=0 * near, after=near, damping=0.5, k=k),
        "around": cooccurrence(events, before=far, after=far, damping=0.5, k=k),
    }
    traits = item_traits(window, takings, end, horizon)
    groupings = fit_groupings(window, knowledge.categories, recent, traits)
    group_leaders = [_leaders(grouping.members, grouping.item_shares).T for grouping in groupings.values()]
    ratings = events.ratings[~np.isnan(events.ratings)]
    return HorizonSignals(
        end=end,
        horizon=horizon,
        trending=Popularity(trend_counts(takings)),
        popularity=events.popularity,
        traits=traits,
        head=head,
        ease=ease_weights(taken[:, head], settings.ease_l2),
        momentum=np.sqrt(users_lately / (users_ever + 10)),
        neighbours=neighbours,
        vectors=factors((neighbours["around"] + neighbours["around"].T).tocsr(), VECTOR_WIDTH, seed=0),
        text=knowledge.text,
        word_leaders=_leaders(knowledge.text, (recent + 1) ** 0.25),
        unsold_leaders=_leaders(knowledge.text, (users_ever == 0).astype(np.float32)),
        groupings=groupings,
        group_leaders=_side_by_side(group_leaders, events.n_items).T.tocsr(),
        segments=fit_segments(window.user_attributes, takings, head),
        user_numbers=_user_numbers(window.user_attributes),
        newest=Popularity((users_lately + np.float32(UNSEEN_USERS)) / np.exp(traits["item age"]).clip(min=0.5)),
        mean_rating=float(ratings.mean()) if len(ratings) else 0.0,
        rating_spread=(float(ratings.std()) if len(ratings) else 0.0) or 1.0,
        n_types=0 if events.types is None else int(events.types.max(initial=-1)) + 1,
    )

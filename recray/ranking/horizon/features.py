"""The named features of (history, candidate) pairs. NaN stands for unknown.

A feature depends on its own pair alone, never on the other candidates. Times are in horizons. A stored ranker
lists the names that it reads, so a name must keep its meaning.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from recray.models.products import dense_product
from recray.models.takings import fade, starts_of_runs
from recray.ranking.horizon.history import History, View

# A name, and values that broadcast to queries x candidates.
Columns = Iterator[tuple[str, np.ndarray]]

MOMENT = 0.02  # added to a time before its logarithm is taken
YARDSTICK_ITEMS = 64  # a member's scores are standardised by those of so many head items
COMPARED_TRAITS = (
    "item share, half-life 4",
    "item trend, 1/4 over 16",
    "item years since its title's year",
    "item mean rating",
    "item users' activity",
    "item mean quantity",
)


@dataclass
class Offers:
    """Candidates for a block of queries.

    Args:
        history: The queries.
        items: Queries x candidates. Every entry is an item of the window.
        own: Whether these are items that the users have had.
    """

    history: History
    items: np.ndarray
    own: bool

    @cached_property
    def _pairs(self) -> np.ndarray:
        return self.history.takings.find(self.items)

    def of_pair(self, values: np.ndarray) -> np.ndarray:
        """Picks the candidates' entries from `values`, which has one for each pair of the history."""
        return np.append(values, np.float32(np.nan))[self._pairs]

    def of_user(self, values: np.ndarray, unknown: float) -> np.ndarray:
        """Picks the queries' entries from `values`, which has one for each user of the window."""
        users = self.history.queries.users
        known = (users >= 0) & (users < len(values))
        return np.where(known, values[np.where(known, users, 0)], unknown)[:, None]


def _log_time(ages: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(ages, 0) + np.float32(MOMENT))


def item_features(offers: Offers) -> Columns:
    """The item's trends, age and attributes, and how far they lie from the user's usual."""
    history = offers.history
    for name, values in history.signals.traits.items():
        yield name, values[offers.items]
        if not offers.own and (name in COMPARED_TRAITS or name.startswith("item attribute")):
            usual = history.mean(values, View.HABITUAL)[:, None]
            yield f"user's usual {name}", usual
            yield f"distance from the user's usual {name}", np.abs(values[offers.items] - usual)


def user_features(offers: Offers) -> Columns:
    """How active the user is, how given to repeats, and their attributes."""
    history, takings = offers.history, offers.history.takings
    distinct = np.diff(takings.indptr)
    lately = fade(takings.ages, 2.0)
    first_times = takings.by_user(lately[takings.firsts])
    all_times = takings.by_user(takings.by_pair(lately))
    visits_lately = takings.over_visits(fade(takings.visit_ages, 2.0))
    yield "user items", np.log1p(distinct)[:, None]
    yield "user visits", np.log1p(takings.visit_counts)[:, None]
    yield "user recent visits", np.log(visits_lately + 0.1)[:, None]
    yield "user visit size", np.log((all_times + 0.01) / (visits_lately + 0.01))[:, None]
    yield "user idle", _log_time(takings.idle)[:, None]
    yield "user share of repeats", 1 - ((first_times + 0.01) / (all_times + 0.01))[:, None]
    item_age = history.signals.traits["item age"][offers.items]
    yield "item age over user idle", item_age - _log_time(takings.idle)[:, None]
    for name, values in history.signals.user_numbers.items():
        yield f"user attribute {name}", offers.of_user(values, unknown=np.nan)


def own_features(offers: Offers) -> Columns:
    """How often, how lately and in what rhythm the user has taken this very item."""
    if not offers.own:
        return
    takings, of_pair = offers.history.takings, offers.of_pair
    counts, last, first = takings.counts, takings.ages[takings.lasts], takings.ages[takings.firsts]
    yield "own count", of_pair(np.log(counts))
    for name, half_life in {"1/4": 0.25, "1": 1.0, "3": 3.0, "10": 10.0}.items():
        yield f"own count, half-life {name}", of_pair(np.log(takings.faded(half_life) + 0.01))
    for half_life in (2, 8, 32):
        weights = fade(takings.visits_back, half_life)
        share = takings.by_pair(weights[takings.visits]) / takings.over_visits(weights)[takings.users]
        yield f"own share of visits, half-life {half_life} visits", of_pair(np.log(share + 0.001))

    periods = np.floor(takings.ages)
    visit_periods = np.floor(takings.visit_ages)
    taken_in = takings.by_pair(starts_of_runs(takings.pairs, periods) * fade(periods, 4.0))
    active_in = takings.over_visits(starts_of_runs(takings.visit_users, visit_periods) * fade(visit_periods, 4.0))
    yield "own share of active horizons", of_pair(taken_in / (active_in[takings.users] + 0.5))

    visits_back = takings.visits_back[takings.visits]
    yield "own time since last", of_pair(_log_time(last))
    yield "own time since first", of_pair(_log_time(first))
    yield "own visits since last", of_pair(np.log1p(visits_back[takings.lasts]))
    yield "own share of visits since first", of_pair(np.log(counts / (visits_back[takings.firsts] + 2)))

    repeated = np.where(counts > 1, 1, np.nan)
    gaps = np.roll(takings.ages, 1) - takings.ages
    gaps[takings.firsts] = 0
    mean_gap = (first - last) / np.maximum(counts - 1, 1) * repeated
    spread = np.sqrt(np.maximum(takings.by_pair(gaps**2) / np.maximum(counts - 1, 1) - mean_gap**2, 0))
    yield "own mean gap", of_pair(_log_time(mean_gap))
    yield "own last gap", of_pair(_log_time(gaps[takings.lasts] * repeated))
    yield "own irregularity", of_pair(np.where(counts > 2, spread / (mean_gap + MOMENT), np.nan))
    yield "own time since last over mean gap", of_pair(_log_time(last) - _log_time(mean_gap))
    usual_gap = offers.history.signals.traits["item usual gap"][offers.items]
    yield "own time since last over the item's usual gap", of_pair(_log_time(last)) - usual_gap


def event_features(offers: Offers) -> Columns:
    """The kinds, quantities and ratings of the user's events with this very item."""
    if not offers.own:
        return
    history, takings, of_pair = offers.history, offers.history.takings, offers.of_pair
    events = takings.events
    yield "own rating", of_pair(history.liking)
    yield "own last event weight", of_pair(takings.weights[takings.lasts])
    if events.quantities is not None:
        quantities = np.log1p(np.maximum(takings.strongest(events.quantities), 0))
        yield "own last quantity", of_pair(quantities[takings.lasts])
        yield "own mean quantity", of_pair(takings.by_pair(quantities) / takings.counts)
    if events.types is not None:
        for kind in range(history.signals.n_types):
            happened = takings.strongest((events.types == kind).astype(np.float32))
            count = takings.by_pair(happened * fade(takings.ages, 1.0))
            yield f"own count of event type {kind}", of_pair(np.log(count + 0.01))


def ease_features(offers: Offers) -> Columns:
    """EASE's score for the items that it covers, alone and times the item's trend."""
    signals = offers.history.signals
    if not len(signals.head):
        return
    places = signals.head_places[offers.items]
    for view, head_scores in offers.history.ease.items():
        scores = np.where(places >= 0, np.take_along_axis(head_scores, places, 1), 0)
        yield f"EASE, {view.name.lower()} history", np.arcsinh(scores)
        yield f"EASE x trend, {view.name.lower()} history", np.arcsinh(3 * scores * signals.momentum[offers.items])


def similarity_features(offers: Offers) -> Columns:
    """How close the item is to the history: in baskets, in users' sequences, and in its words."""
    history, signals = offers.history, offers.history.signals
    views = (View.RECENT,) if offers.own else (View.WHOLE, View.RECENT, View.LATEST)
    weights = history.views[:, views]
    found = {
        f"{name} neighbours": history.affinity(matrix, None, offers.items, weights)
        for name, matrix in signals.neighbours.items()
    }
    if signals.text.nnz:
        found["text similarity"] = history.affinity(signals.text, signals.text, offers.items, weights)
    for name, values in found.items():
        for place, view in enumerate(views):
            yield f"{name}, {view.name.lower()} history", np.log(values[:, :, place] + 1e-4)
        if not offers.own:
            yield f"{name}, strength", np.sqrt(values.mean(2))


def vector_features(offers: Offers) -> Columns:
    """A smoother closeness, which reaches pairs of items that no user has had together."""
    if offers.own:
        return
    history, vectors = offers.history, offers.history.signals.vectors
    offered = vectors[offers.items]
    for view in (View.WHOLE, View.LATEST):
        mean = dense_product(history.view(view), vectors)
        yield f"vector similarity, {view.name.lower()} history", np.einsum("qcd,qd->qc", offered, mean)
        yield f"user's focus, {view.name.lower()} history", np.linalg.norm(mean, axis=1, keepdims=True)


def group_features(offers: Offers) -> Columns:
    """How much the user takes of the item's category, brand and so on, and how the item stands within it."""
    history, takings = offers.history, offers.history.takings
    weights = np.column_stack(
        [history.views[:, [View.HABITUAL, View.RECENT]], np.ones(len(takings.items)), takings.counts]
    )
    for name, grouping in history.signals.groupings.items():
        sums = history.affinity(grouping.members, grouping.members, offers.items, weights)
        habitual, recent, distinct, count = sums.transpose(2, 0, 1)
        yield f"{name}: user's takings for each item", np.log((count + 1) / (distinct + 1))
        if offers.own:
            # Among new items, these would only help the trees to tell a few passing hits apart.
            for trait, means in grouping.traits.items():
                yield f"{name}: mean {trait}", means[offers.items]
            yield f"{name}: user's share", np.log(habitual + 1e-4)
            for view, total in ((View.HABITUAL, habitual), (View.RECENT, recent)):
                weight = offers.of_pair(history.views[:, view])
                share = weight / (np.maximum(total, weight) + 1e-4)  # an item in no group is a group of its own
                yield f"{name}: item's part of the user's {view.name.lower()} takings", share
            continue
        usual = grouping.group_shares[offers.items]
        # One more item, spread as everybody's are, keeps a short history from ruling a group out.
        n_items = np.diff(takings.indptr)[:, None]
        yield f"{name}: user's lift", np.log((habitual * n_items + usual) / (n_items + 1) / usual)
        yield f"{name}: user's recent share", np.log(recent + 1e-3)
        yield f"{name}: user's items x item's share", np.log((distinct + usual) * grouping.item_shares[offers.items])


def segment_features(offers: Offers) -> Columns:
    """How much users with the same attribute favour the item."""
    signals = offers.history.signals
    if offers.own or not len(signals.head):
        return
    places = signals.head_places[offers.items]
    for name, segments in signals.segments.items():
        segment = offers.of_user(segments.of_user, unknown=-1)
        yield (
            f"lift among users of the same {name}",
            np.where((segment >= 0) & (places >= 0), segments.lifts[segment, places], 0),
        )


def member_features(offers: Offers) -> Columns:
    """The scores of the graph model and any other member, for the user and for their history as a stranger's.

    In training a member is older than the snapshot, and in serving it is not. So it is not asked about the user's
    own items, which only a fresh member has learnt by heart, and an item that it does not know scores as average.
    """
    history, head = offers.history, offers.history.signals.head
    if offers.own or not len(head):
        return
    yardstick = head[:: len(head) // YARDSTICK_ITEMS + 1]
    items = np.hstack([np.broadcast_to(yardstick, (len(history), len(yardstick))), offers.items])
    strangers = replace(history.queries, users=np.full(len(history), -1))
    for number, member in enumerate(history.members):
        name = f"member {number}" if number else "graph model"
        for view, queries in (("user", history.queries), ("history", strangers)):
            scores = member.score(queries, items)
            known = np.isfinite(scores)
            scores = np.where(known, scores, 0)
            shares = known[:, : len(yardstick)] / np.maximum(known[:, : len(yardstick)].sum(1, keepdims=True), 1)
            centred = scores - (shares * scores[:, : len(yardstick)]).sum(1, keepdims=True)
            spread = np.sqrt((shares * centred[:, : len(yardstick)] ** 2).sum(1, keepdims=True))
            yield (
                f"{name}, for the {view}",
                np.where(known & (spread > 0), centred / (spread + 1e-12), 0)[:, len(yardstick) :].clip(-8, 8),
            )


FEATURES: tuple[Callable[[Offers], Columns], ...] = (
    item_features,
    user_features,
    own_features,
    event_features,
    ease_features,
    similarity_features,
    vector_features,
    group_features,
    segment_features,
    member_features,
)


def named_features(offers: Offers) -> dict[str, np.ndarray]:
    """Every feature that the data allow, by name. The values broadcast to queries x candidates."""
    return {name: values for feature in FEATURES for name, values in feature(offers)}


def feature_table(columns: dict[str, np.ndarray], names: Sequence[str], chosen: np.ndarray) -> np.ndarray:
    """A table of rows x `names`.

    Args:
        columns: From `named_features`. A name that it lacks gives NaN.
        names: The table's columns.
        chosen: Queries x candidates: flags the pairs that become rows.
    """
    table = np.full((len(names), *chosen.shape), np.nan, np.float32)
    for place, name in enumerate(names):
        if name in columns:
            table[place] = columns[name]
    return np.ascontiguousarray(table[:, chosen].T)

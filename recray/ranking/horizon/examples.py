"""A snapshot's training examples: the candidates and features at a cut, and what was taken in the horizon after it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from recray.base.codec import record
from recray.base.parallel import in_threads
from recray.base.seeds import mix, sample, seed_for
from recray.data.interactions import Interactions, Queries
from recray.models.scorer import Rules, Scorer
from recray.ranking.horizon.candidates import OWN_PLACES, USUAL_SHORTLIST, new_candidates, own_candidates, packed
from recray.ranking.horizon.features import Offers, feature_table, named_features
from recray.ranking.horizon.history import BLOCK, History
from recray.ranking.horizon.signals import HorizonSignals
from recray.ranking.settings import RankerSettings

SNAPSHOTS_TO_FILL = 2  # a snapshot has at most `ranker.max_examples` users, over this
NEGATIVES = 80_000  # about so many candidates that were not taken are kept, of each shortlist at each cut
LIST_GAINS = np.cumsum(1 / np.log2(np.arange(2, 12)))  # the best possible DCG@10 with 1 to 10 targets


@record
class Choices:
    """Candidates of one shortlist, a row for each, in the order of their queries.

    Args:
        names: The features' names.
        features: Rows x features, float16.
        taken: Whether the user took the candidate in the horizon.
        queries: The number of each row's query.
        target_counts: How many distinct items that query's user took.
        kept_share: Of the candidates that were not taken.
    """

    names: list[str]
    features: np.ndarray
    taken: np.ndarray
    queries: np.ndarray
    target_counts: np.ndarray
    kept_share: float

    def __len__(self) -> int:
        return len(self.taken)

    @property
    def offsets(self) -> np.ndarray:
        """What the log-odds of each row owe to the sampling, and to how much its user took in all.

        That amount is unknown when serving, and changes no order within a list. With it given, a learner
        spends itself on which items a user takes, and not on how many.
        """
        return np.log(self.target_counts / self.kept_share).astype(np.float32)

    @property
    def weights(self) -> np.ndarray:
        """A hit adds less to the NDCG of a user with many targets, so their rows count for less."""
        return (LIST_GAINS[np.minimum(self.target_counts, len(LIST_GAINS)) - 1] ** -0.5).astype(np.float32)

    def table(self, names: Sequence[str]) -> np.ndarray:
        """Rows x `names`, float32. A feature that this snapshot lacks is NaN."""
        places = np.array([self.names.index(name) if name in self.names else -1 for name in names], int)
        table = self.features[:, places].astype(np.float32)
        table[:, places < 0] = np.nan
        return table

    @staticmethod
    def join(parts: Sequence[Choices]) -> Choices:
        """The rows of several blocks of one snapshot."""
        return Choices(
            names=parts[0].names,
            features=np.concatenate([part.features for part in parts]),
            taken=np.concatenate([part.taken for part in parts]),
            queries=np.concatenate([part.queries for part in parts]),
            target_counts=np.concatenate([part.target_counts for part in parts]),
            kept_share=parts[0].kept_share,
        )


@record
class Snapshot:
    """The examples of one cut: among the users' `own` items, and among those `new` to them."""

    own: Choices
    new: Choices

    @staticmethod
    def join(parts: Sequence[Snapshot]) -> Snapshot:
        """The examples of several blocks of users."""
        return Snapshot(Choices.join([part.own for part in parts]), Choices.join([part.new for part in parts]))


def _is_wanted(wanted: sparse.csr_array, items: np.ndarray) -> np.ndarray:
    if not items.size:
        return np.zeros(items.shape, bool)
    rows = np.repeat(np.arange(len(items)), items.shape[1])
    return (wanted[rows, np.maximum(items, 0).ravel()].reshape(items.shape) > 0) & (items >= 0)


def _lots(queries: Queries, items: np.ndarray, seed: int) -> np.ndarray:
    """A uniform draw for each pair, which does not depend on the block that it is in."""
    of_user = mix(queries.users.astype(np.uint64) + np.uint64(seed << 32))
    return mix(of_user[:, None] + items.astype(np.uint64)) / 2.0**64


def make_snapshot(
    signals: HorizonSignals,
    members: Sequence[Scorer],
    past: Interactions,
    future: Interactions,
    settings: RankerSettings,
    seed: int,
) -> Snapshot:
    """The examples of a sample of the users who have events on both sides of a cut.

    Args:
        signals: Fitted on the window before the cut.
        members: Trained models that saw nothing after the cut.
        past: The window's events.
        future: The events of the horizon after it, with the users and items numbered alike.
        settings: The ranker's.
        seed: Of the samples.
    """
    n_users = min(past.n_users, future.n_users)
    returning = np.flatnonzero((past.lengths[:n_users] > 0) & (future.lengths[:n_users] > 0))
    seed = seed_for(seed, "snapshot", signals.end)
    users = sample(returning, max(settings.max_examples // SNAPSHOTS_TO_FILL, 1), seed)
    queries, wanted = past.queries(users), future.matrix[users]
    target_counts = np.diff(wanted.indptr)
    wanted.resize((len(users), signals.n_items))
    own_places = np.minimum(past.lengths[users], OWN_PLACES * settings.shortlist // USUAL_SHORTLIST).sum()
    new_places = len(users) * min(settings.shortlist, signals.n_items)

    def choices(history: History, rows: slice, items: np.ndarray, own: bool) -> Choices:
        kept_share = min(NEGATIVES / max(own_places if own else new_places, 1), 1.0)
        kept = _is_wanted(wanted[rows], items) | (_lots(history.queries, items, seed) < kept_share)
        items = packed(np.where(kept, items, -1))
        real = items >= 0
        columns = named_features(Offers(history, np.maximum(items, 0), own))
        numbers = np.nonzero(real)[0] + rows.start
        return Choices(
            names=list(columns),
            features=feature_table(columns, list(columns), real).astype(np.float16),
            taken=_is_wanted(wanted[rows], items)[real],
            queries=numbers.astype(np.int32),
            target_counts=target_counts[numbers],
            kept_share=float(kept_share),
        )

    def work(rows: slice) -> Snapshot:
        history = History(signals, members, queries[rows])
        return Snapshot(
            own=choices(history, rows, own_candidates(history, Rules(), settings.shortlist), own=True),
            new=choices(history, rows, new_candidates(history, Rules(), settings.shortlist), own=False),
        )

    return Snapshot.join(in_threads(work, len(users), BLOCK))

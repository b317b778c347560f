"""What a run's `model/` folder holds: the model and, beside it, the users' histories. It needs no other file."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from scipy import sparse

from recray.base.codec import record
from recray.base.files import Location
from recray.data.interactions import Interactions
from recray.data.window import Window
from recray.models.scorer import VectorScorer
from recray.models.text import TextSimilarity
from recray.ranking.recommender import Recommender
from recray.ranking.signals import Signals
from recray.store import Entry


@record
class Histories:
    """The users' events.

    Args:
        window: Every event that counts, with the ids and the catalogue.
        dropped: Users x items: pairs that are no likes, but that the user has seen.
    """

    window: Window
    dropped: sparse.csr_array


@record
class SavedModel:
    """A run's result.

    Args:
        system: The name of the system that won on validation.
        recommender: That system.
        text: Finds items by their descriptions.
        vectors: The run's graph model, whichever system is served.
        signals: For the reasons and the rerank's prompts, if the run has a ranker or a rerank.
        edges: The added edges.
        reading: The rules by which the log was read.
        seed: The run's.
        settings: The run's `ranker` settings, by which its signals were fitted.
        horizon: How far ahead it is meant for, in nanoseconds; None for the next event.
        promise: The report's test figures for it, by metric.
        histories: In a file of their own, once stored.
    """

    system: str
    recommender: Recommender
    text: TextSimilarity
    vectors: VectorScorer | None
    signals: Signals | None
    edges: Interactions | None
    reading: dict[str, Any]
    seed: int
    settings: dict[str, Any] | None = None
    horizon: int | None = None
    promise: dict[str, float] | None = None
    histories: Histories | None = None

    @property
    def window(self) -> Window:
        """The histories' events, ids and catalogue."""
        assert self.histories is not None
        return self.histories.window

    @property
    def dropped(self) -> sparse.csr_array:
        """The pairs that only count as seen."""
        assert self.histories is not None
        return self.histories.dropped


def save_model(saved: SavedModel, folder: Location) -> None:
    """Writes a model into `folder`, in place of any that is there. A kill leaves the old one or the new one."""
    Entry(folder).save(replace(saved, histories=None), replace=True, beside={"histories": saved.histories})


def read_model(folder: Location) -> SavedModel | None:
    """The model in `folder`, with its histories; None if it holds none. A damaged one is refused."""
    found = Entry(folder).newest()
    if found is None or not isinstance(saved := found.get(), SavedModel):
        return None
    if "histories" not in found.beside:  # format 1 held both in one file
        return saved
    return replace(saved, histories=found.beside["histories"].get())

"""What a run's `model/` folder holds: the model and, beside it, the users' histories. It needs no other file."""

from __future__ import annotations

import importlib
import pkgutil
from dataclasses import replace
from typing import Any

from scipy import sparse

from recray.base.codec import UnknownRecord, record
from recray.base.errors import InputError
from recray.base.files import Location
from recray.data.interactions import Interactions
from recray.data.window import Window
from recray.models.scorer import VectorScorer
from recray.models.text import TextSimilarity
from recray.ranking.knowledge import Knowledge
from recray.ranking.recommender import Recommender
from recray.ranking.signals import Signals
from recray.store import Entry, Ref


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
        evaluation: The run's `evaluation` settings, by which the promise was measured.
        split: The kind of its split.
        knowledge: That of the catalogue, which an update keeps if it describes no new item.
        updates: The digests of the events that have been folded in since.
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
    evaluation: dict[str, Any] | None = None
    split: str = "last"
    knowledge: Knowledge | None = None
    updates: list[str] | None = None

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


def model_of(files: Ref[SavedModel]) -> SavedModel:
    """The model in the `files` of one manifest, with its histories."""
    histories = files.beside.get("histories")
    if histories is None:  # format 1 held both in one file
        import recray.serving.migrations  # noqa: F401
    try:
        saved = files.get()
    except UnknownRecord:  # its module has moved since, or the file does not name it
        _import_every_record()
        saved = files.get()
    if not isinstance(saved, SavedModel):
        raise InputError(f"{files.file} holds no saved model. Name a finished run's folder, or its model folder.")
    return saved if histories is None else replace(saved, histories=histories.get())


def _import_every_record() -> None:
    for package in ("recray.models", "recray.ranking"):
        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            importlib.import_module(module.name)

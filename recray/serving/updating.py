"""Folds later events into a saved model. What is counted is counted again; what was trained is kept."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from recray.base.errors import InputError
from recray.base.files import Location
from recray.data.ids import match_ids
from recray.data.later import read_items
from recray.serving.events import Usual, read_later
from recray.serving.growing import grown
from recray.serving.opening import model_entry, open_model
from recray.serving.refitting import refitted
from recray.serving.saved import SavedModel, save_model
from recray.store import Store

REMEMBERED = 10_000  # updates


@dataclass(frozen=True)
class Update:
    """What an update did.

    Attributes:
        changed: Whether a new model was written.
        events: How many more events the model holds. Dislikes take earlier ones away.
        users: How many users are new.
        items: How many items are new.
    """

    changed: bool
    events: int = 0
    users: int = 0
    items: int = 0

    def __str__(self) -> str:
        if not self.changed:
            return "The model holds all of this already: nothing was changed."
        return f"The model is updated: {self.events:+,} events, {self.users:+,} users, {self.items:+,} items."


def update(run: str | os.PathLike[str], events: Any, items: Any = None) -> Update:
    """See `recray.update`."""
    folder = model_entry(run).folder
    with _alone_in(folder):
        saved = open_model(run)
        newer = updated(saved, events, items)
        if newer is None:
            return Update(changed=False)
        save_model(newer, folder)
    before, after = saved.window.events, newer.window.events
    return Update(True, len(after) - len(before), after.n_users - before.n_users, after.n_items - before.n_items)


def updated(saved: SavedModel, events: Any, items: Any = None) -> SavedModel | None:
    """The `saved` model with later `events` and catalogue rows `items`. None if they hold nothing new."""
    assert saved.histories is not None
    later = read_later(events, saved.reading, key="events", seed=saved.seed)
    timed = Usual.of(saved.window).timed
    if timed and not later.timed and later.seen.nnz:
        raise InputError("events: the model's log had times, and these have none. Give them in the same columns.")
    fingerprint, earlier = Store.digest([later.user_ids, later.item_ids, later.likes, later.seen]), saved.updates or []
    if fingerprint in earlier:  # without times, nothing else tells an event that is sent again from a repeat
        later = later.emptied()
    known = pd.Index(saved.window.item_ids, dtype=object)
    catalogue = later.catalogue
    if catalogue is not None:  # a log's own titles describe new items only
        catalogue = catalogue[match_ids(catalogue.index, known) < 0]
    if items is not None:
        given = read_items(items, saved.reading, known)
        catalogue = given if catalogue is None else pd.concat([catalogue, given])
    histories = grown(saved.histories, later, catalogue, saved.recommender.repeats, saved.horizon)
    if Store.digest(histories) == Store.digest(grown(saved.histories, later.emptied(), None, True, None)):
        return None
    remembered = [*(name for name in earlier if name != fingerprint), fingerprint][-REMEMBERED:]
    return replace(refitted(saved, histories), updates=remembered)


@contextlib.contextmanager
def _alone_in(folder: Location) -> Iterator[None]:
    """Has updates of one local folder take turns, so that neither loses the other's events."""
    if not folder.is_local:
        yield
        return
    descriptor = os.open(folder.path, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some mounts have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)

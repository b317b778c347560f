"""Finds a run's model, and opens it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from recray.base.errors import DamagedError, InputError
from recray.base.files import Location
from recray.store import Entry, Ref

if TYPE_CHECKING:
    from recray.serving.saved import SavedModel


def model_entry(run: str | os.PathLike[str]) -> Entry:
    """Where the model of `run` is, whether that names a run's folder or a model folder."""
    folder = Location.of(run)
    for place in (folder / "model", folder):
        if not place.info().is_file and Entry(place).manifests():
            return Entry(place)
    raise InputError(f"{folder} holds no saved model. Name a finished run's folder, or its model folder.")


def newest_model(entry: Entry) -> Ref[SavedModel]:
    """The files of the model in `entry`, checked against their digests."""
    try:
        found = entry.newest()
    except DamagedError as error:
        raise DamagedError(f"{error} Copy the model again, or run its job again to restore it.") from None
    if found is None:
        raise InputError(f"{entry.folder} holds no saved model.")
    return found


def open_model(run: str | os.PathLike[str]) -> SavedModel:
    """The model of `run`, with its histories. It may be replaced meanwhile."""
    from recray.serving.saved import model_of

    entry = model_entry(run)
    while True:
        found = newest_model(entry)
        try:
            return model_of(found)
        except DamagedError:
            if newest_model(entry).file == found.file:
                raise

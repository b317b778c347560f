"""A fit's checkpoints in the store. Each worker writes its own columns, and any number of workers can resume.

Several attempts at one fit may run at once, as parallel trials do. Each writes under a name of its own, and
deletes only its own checkpoints until the fit's result is stored.
"""

from __future__ import annotations

import contextlib
import posixpath
import re
import uuid
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from recray.base.errors import DamagedError, FileError
from recray.base.files import Location
from recray.models.scorer import Embeddings
from recray.store import Entry
from recray.training.loop import Checkpoint, Fitted, Training, Weights
from recray.training.sharding import Shard

FOLDER = "checkpoints"
LISTING_TRIES = 5
_PIECE = re.compile(r"epoch-(\d+)-([0-9a-f]+)-\d+-of-(\d+)")


@dataclass(frozen=True, order=True)
class _Name:
    """One checkpoint, which is whole once all its pieces are stored."""

    epoch: int
    attempt: str
    n_pieces: int


class Checkpoints:
    """One attempt's use of a fit's checkpoints. With several workers, all make the same calls.

    Args:
        entry: The place of the fit's result. The checkpoints are in a folder within it.
        training: What is saved and restored.
    """

    def __init__(self, entry: Entry, training: Training) -> None:
        self.entry, self.folder = entry, entry.folder / FOLDER
        self.training, self.layout = training, training.layout
        self.attempt = self.layout.shard.firsts(uuid.uuid4().hex[:12])
        self._last_saved: Entry | None = None

    def save(self) -> None:
        """Stores this worker's piece. Once every worker has, it deletes its piece of the checkpoint before."""
        piece, earlier = self.layout.piece, self._last_saved
        if piece.rank == self.layout.shard.rank:  # of workers that hold the same, the first writes
            self._last_saved = self._piece(_Name(self.training.epoch, self.attempt, piece.size), piece.rank)
            try:
                self._last_saved.save(self.training.checkpoint())
            except FileError:
                if not self.entry.find():  # or else another attempt has finished, and is clearing the folder
                    raise
        self._all_agree(True)
        if earlier:
            with contextlib.suppress(FileError):
                earlier.folder.delete()

    def resume(self) -> None:
        """Restores the latest checkpoint that every worker can read, if there is one."""
        shard = self.layout.shard
        for name in shard.firsts(self._whole_ones() if shard.is_first else []):
            saved = self._read(name)
            if self._all_agree(saved is not None) and saved is not None:
                self.training.restore(saved)
                return

    def _all_agree(self, flag: bool) -> bool:
        return self.layout.shard.all_agree(flag, self.training.model.data.device)

    def _piece(self, name: _Name, number: int) -> Entry:
        return Entry(self.folder / f"epoch-{name.epoch}-{name.attempt}-{number}-of-{name.n_pieces}")

    def _files(self) -> list[Location]:
        for _ in range(LISTING_TRIES):
            with contextlib.suppress(FileNotFoundError):  # another attempt deleted a folder during the listing
                return self.folder.files(recursive=True)
        return []

    def _whole_ones(self) -> list[_Name]:
        """Latest first."""
        manifests = [file for file in self._files() if file.name.endswith(".json")]
        folders = {posixpath.basename(posixpath.dirname(file.path)) for file in manifests}
        matches = filter(None, map(_PIECE.fullmatch, folders))
        pieces = Counter(_Name(int(match[1]), match[2], int(match[3])) for match in matches)
        return sorted((name for name, count in pieces.items() if count == name.n_pieces), reverse=True)

    def _read(self, name: _Name) -> Checkpoint | None:
        """This worker's columns, from the pieces that have some. None if one is damaged or has just been deleted."""
        dim = self.training.settings.dim
        wanted = self.layout.piece.span(dim)
        pieces, taken = [], []
        for number, held in enumerate(Shard(size=name.n_pieces).spans(dim)):
            start, stop = max(wanted.start, held.start), min(wanted.stop, held.stop)
            if start >= stop:
                continue
            try:
                if (found := self._piece(name, number).find()) is None:
                    return None
                pieces.append(found.get())
            except (DamagedError, FileNotFoundError):
                return None
            taken.append(slice(start - held.start, stop - held.start))
        return pieces[0] if name.n_pieces == self.layout.piece.size else _joined(pieces, taken)


def clear_checkpoints(entry: Entry) -> None:
    """Deletes every attempt's checkpoints. None is needed once the fit's `entry` holds its result."""
    with contextlib.suppress(FileError):  # another attempt is writing, and will clear the folder in its turn
        (entry.folder / FOLDER).delete()


def _joined(pieces: list[Checkpoint], taken: list[slice]) -> Checkpoint:
    """The `taken` columns of each piece, side by side. The pieces are of a model that is one table."""

    def join(tables: list[np.ndarray]) -> np.ndarray:
        if tables[0].ndim == 0:  # Adam's count of steps
            return tables[0]
        return np.concatenate([table[:, columns] for table, columns in zip(tables, taken, strict=True)], axis=1)

    def join_each(parts: list[Weights]) -> Weights:
        return {name: join([part[name] for part in parts]) for name in parts[0]}

    first, best = pieces[0], None
    if first.best is not None:
        scorers = [piece.best.scorer for piece in pieces if piece.best and isinstance(piece.best.scorer, Embeddings)]
        items, users = join([one.item_vectors for one in scorers]), join([one.user_vectors for one in scorers])
        best = Fitted(replace(scorers[0], item_vectors=items, user_vectors=users), first.best.best_epoch)
    weights = join_each([piece.weights for piece in pieces])
    moments = join_each([piece.moments[0] for piece in pieces])
    return Checkpoint(first.epoch, weights, [moments], best, first.curve)

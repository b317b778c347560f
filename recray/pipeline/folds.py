"""The windows that a run's models are fitted on, and the events that they are judged on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from recray.base.errors import InputError
from recray.data.dataset import TEST, TRAIN, VALID, Dataset
from recray.data.interactions import Interactions
from recray.data.window import Window
from recray.evaluation.protocol import Holdout, make_holdout
from recray.evaluation.settings import EvaluationSettings
from recray.store import Ref, Store


@dataclass(frozen=True, eq=False)
class Fold:
    """One window of the data. Whatever is fitted on it knows nothing of later events.

    Args:
        name: What its fits are for.
        store: Holds its events for the workers.
        data: The whole data set.
        part: The last part of the log that it sees.
        earlier: The fold before it, whose fits chose how long to train. With none, its own fits choose.
        without: Flags those of the part's events that it leaves out too. Its fits are then judged on them.
    """

    name: str
    store: Store
    data: Dataset
    part: int
    earlier: Fold | None = None
    without: np.ndarray | None = None

    @cached_property
    def window(self) -> Window:
        """The events, ids, texts and attributes."""
        return self.data.window(self.part, self.without)

    @cached_property
    def events(self) -> Ref[Interactions]:
        """The window's events, as a stage's input."""
        return self.store.put("events", self.window.events)

    @cached_property
    def key(self) -> object:
        """Stands for the whole window in a stage's key."""
        no_events = self.window.events.partition(0, 0)
        return [self.events, self.store.digest(replace(self.window, events=no_events)), self.data.repeats]

    @cached_property
    def next_events(self) -> Ref[Interactions]:
        """The events just after the window, among its own users and items. A fit chooses its epoch by them."""
        if self.without is not None:
            return self.store.put("events", self.data.window(self.part).events.where(self.without))
        events, later = self.window.events, self.data.targets(self.part + 1)
        known_items = np.pad(events.popularity > 0, (0, later.n_items - events.n_items))
        known = known_items[later.items] & (later.users < events.n_users)
        return self.store.put("events", later.where(known, events.n_users, events.n_items))


@dataclass(frozen=True)
class Period:
    """A held-out part, and what a system may know when it is judged on it.

    Args:
        holdout: The users, and what they went on to take.
        history: The events before it, which the users' histories are taken from.
        fitted_on: The fold that systems are fitted on for it: `history`, unless the job does not refit.
    """

    holdout: Ref[Holdout]
    history: Fold
    fitted_on: Fold


@dataclass(frozen=True)
class Splits:
    """A run's folds.

    Args:
        validation: Every choice is made on it.
        test: The report's figures come from it.
        serving: The fold that the saved model is fitted on.
        everything: All the events, which the saved histories hold.
    """

    validation: Period
    test: Period
    serving: Fold
    everything: Fold

    @property
    def training(self) -> Fold:
        """The events before the validation's."""
        return self.validation.history


def _holdout(history: Fold, settings: EvaluationSettings) -> Ref[Holdout]:
    data = history.data
    holdout = make_holdout(history.window.events, data.targets(history.part + 1), settings, data.repeats)
    if not len(holdout.users):
        raise InputError(
            f"There is nothing to {'validate' if history.part == TRAIN else 'test'} on: no user has a held-out "
            f"event whose item occurs earlier in the log. The split is {data.split.description}. Of "
            f"{data.summary['users']:,} users, {data.summary['users_too_short_to_split']:,} are too short to split. "
            f"The columns are {data.summary['columns']}. Check data.columns, or set data.split=last."
        )
    return history.store.put("holdout", holdout)


def make_splits(store: Store, data: Dataset, settings: EvaluationSettings, refit: bool) -> Splits:
    """The folds and held-out events of `data`.

    Args:
        store: Holds them for the workers.
        data: Knows each event's part.
        settings: Who is evaluated, and on which candidates.
        refit: Whether the test and the saved model get fits of their own. A given test file is never trained on.
    """
    settings = settings.resolved(data.split.by_time)
    training = Fold("validation", store, data, TRAIN)
    before_test = Fold("test", store, data, VALID, earlier=training)
    everything = before_test if data.given_test is not None else Fold("serving", store, data, TEST, before_test)
    return Splits(
        validation=Period(_holdout(training, settings), history=training, fitted_on=training),
        test=Period(_holdout(before_test, settings), history=before_test, fitted_on=before_test if refit else training),
        serving=everything if refit else training,
        everything=everything,
    )

"""What the stages of one run share: its settings, its store, its windows of events and its clock."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from recray.base.errors import InputError
from recray.base.seeds import sample
from recray.cluster.session import Cluster
from recray.config import Config
from recray.data.building import load_dataset
from recray.data.dataset import TEST, TRAIN, VALID, Dataset
from recray.data.interactions import Interactions
from recray.data.readers import read_log
from recray.data.window import Window
from recray.evaluation.protocol import Holdout, make_holdout
from recray.pipeline.inputs import JobInputs
from recray.ranking.ranker import target_flags
from recray.store import Ref, Store

T = TypeVar("T")
# A fit is named by the last part of the log that it sees. The ranker's sees the training events less its targets.
RANKER = -1
FIT_NAMES = {RANKER: "ranker's", TRAIN: "validation", VALID: "test", TEST: "serving"}


class Clock:
    """Seconds by stage. Time in an inner stage is not charged to the outer one."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start, before = time.perf_counter(), sum(self.seconds.values())
        try:
            yield
        finally:
            inner = sum(self.seconds.values()) - before
            self.seconds[stage] += time.perf_counter() - start - inner


@dataclass
class Job:
    config: Config
    store: Store
    data: Ref[Dataset]
    ready_edges: Ref[Interactions] | None
    templates: dict[str, str]
    cluster: Cluster | None  # None inside a trial
    clock: Clock = field(default_factory=Clock)
    _memo: dict[Any, Any] = field(default_factory=dict)

    @staticmethod
    def open(inputs: JobInputs, cluster: Cluster, store: Store | None = None) -> Job:
        config, clock = inputs.config, Clock()
        store = store or Store(config.store_folder)
        with clock("read"):
            data = store.stage(
                "data", [inputs.digests["data"], config.seed], lambda: load_dataset(inputs.data, config.seed)
            )
            edges = None
            if inputs.edges is not None:
                key = data, inputs.digests["edges"]
                edges = store.stage(
                    "edges",
                    key,
                    lambda: data.get().new_edges(
                        read_log(inputs.edges, "augment.edges", config.data, pairs_only=True, lenient=True)
                    ),
                )
        return Job(config.sized(data.get().summary["train"]), store, data, edges, inputs.templates, cluster, clock)

    def offline(self, config: Config) -> Job:
        """The same data under other settings, with no cluster to train or ask on."""
        sized = config.sized(self.data.get().summary["train"])
        return Job(sized, self.store, self.data, self.ready_edges, self.templates, None)

    def once(self, key: object, build: Callable[[], T]) -> T:
        if key not in self._memo:
            self._memo[key] = build()
        return self._memo[key]  # type: ignore[no-any-return]

    def latest(self, kind: str, key: object, build: Callable[[], T]) -> T:
        """Like `once`, for large values: only one of a kind is held."""
        if self._memo.get(kind, [None])[0] != key:
            self._memo.pop(kind, None)
            self._memo[kind] = key, build()
        return self._memo[kind][1]  # type: ignore[no-any-return]

    @property
    def repeats(self) -> bool:
        return self.config.data.repeats == "keep"

    def fit_for(self, part: int) -> int:
        """The fit that stands in for `part`. A given test file is never trained on."""
        return min(part, TRAIN if not self.config.refit else VALID if self.data.get().given_test is not None else TEST)

    @cached_property
    def ranker_targets(self) -> np.ndarray:
        """Flags among the training events. On a large log only a sample of the users gives up any."""
        events, settings = self.window(TRAIN).events, self.config.ranker
        flags = target_flags(events, settings.targets)
        if (
            flags.sum() > settings.max_examples
        ):  # fewer targets from each user come first: they lie closest to the window's end
            most = max(settings.max_examples // events.n_users, 1)
            chosen = sample(np.arange(events.n_users), settings.max_examples, self.config.seed, "ranker")
            flags = target_flags(events, most) & np.isin(events.users, chosen)
        return flags

    def window(self, part: int) -> Window:
        def cut() -> Window:
            return (
                self.data.get().window(TRAIN, self.ranker_targets) if part == RANKER else self.data.get().window(part)
            )

        return self.once(("window", part), cut)

    def events(self, part: int) -> Ref[Interactions]:
        return self.once(("events", part), lambda: self.store.put("events", self.window(part).events))

    def texts(self, part: int) -> list[object]:
        """With `events(part)`, what a stage that reads the window's text depends on."""
        window = self.window(part)
        texts = [window.user_ids, window.item_ids, window.titles, window.categories, window.tag_items, window.tag_words]
        return [self.events(part), self.once(("texts", part), lambda: self.store.digest(texts))]

    def stop_on(self, part: int) -> Ref[Interactions]:
        """The events by which a fit chooses its epoch."""

        def targets() -> Interactions:
            if part == RANKER:
                return self.window(TRAIN).events.where(self.ranker_targets)
            events, held = self.window(TRAIN).events, self.data.get().targets(VALID)
            known = np.pad(events.popularity, (0, held.n_items - events.n_items))[held.items] > 0
            return held.where(known & (held.users < events.n_users), events.n_users, events.n_items)

        return self.once(("stop", part), lambda: self.store.put("events", targets()))

    def holdout(self, part: int) -> Ref[Holdout]:
        def make() -> Ref[Holdout]:
            config, data = self.config, self.data.get()
            holdout = make_holdout(
                self.window(part - 1).events, data.targets(part), config.evaluation, self.repeats, config.seed
            )
            if not len(holdout.users):
                raise InputError(
                    f"There is nothing to {'validate' if part == VALID else 'test'} on: no user has a held-out "
                    f"event whose item occurs earlier in the log. Of {data.summary['users']:,} users, "
                    f"{data.summary['users_too_short_to_split']:,} are too short to split. "
                    "Check data.columns and the split."
                )
            return self.store.put("exam", holdout)

        return self.once(("exam", part), make)

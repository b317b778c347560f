"""Where a stage works: the store for its result, the machines that compute it, and the clock that times it."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from recray.pipeline.compute import Compute
from recray.store import Store


class Clock:
    """Seconds by stage. Time in an inner stage is not charged to the outer one."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        """Charges the time inside the `with` block to `stage`."""
        start, before = time.perf_counter(), sum(self.seconds.values())
        try:
            yield
        finally:
            inner = sum(self.seconds.values()) - before
            self.seconds[stage] += time.perf_counter() - start - inner


@dataclass(frozen=True)
class Workspace:
    """Nothing in it can change a result, so none of it is part of a stage's key."""

    store: Store
    compute: Compute
    clock: Clock = field(default_factory=Clock)

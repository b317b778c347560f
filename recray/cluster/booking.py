"""Books places for workers that don't depend on each other, and makes do with those that the cluster can give."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from recray.base.console import say
from recray.base.errors import RecrayError
from recray.cluster.resources import Share, gpus_to_come
from recray.cluster.session import Cluster
from recray.cluster.waiting import POLL_SECONDS, Wait

PLACING_SECONDS = 3  # for Ray to place what fits at once
NEW_NODE_SECONDS = 600  # for further nodes to start, while the places at hand stay idle
WATCH_SECONDS = 1


class Place:
    """One worker's `share` of a node, as a placement group. If the node dies, Ray books it again elsewhere."""

    def __init__(self, cluster: Cluster, share: Share) -> None:
        self._util = cluster.ray.util
        self._group = self._util.placement_group([share.bundle])

    @property
    def granted(self) -> bool:
        """Whether a node holds the place just now."""
        return bool(self._util.placement_group_table(self._group).get("state") == "CREATED")

    @property
    def strategy(self) -> Any:
        """The `scheduling_strategy` that puts an actor or a task here."""
        return self._util.scheduling_strategies.PlacementGroupSchedulingStrategy(self._group)

    def release(self) -> None:
        """Gives the place back, which ends the actors in it."""
        self._util.remove_placement_group(self._group)


class Booking:
    """Up to `count` places of one `share` each. As a context manager, it releases them at the end.

    A job that holds some places never waits for those that another job holds, so two jobs can't deadlock.
    """

    def __init__(self, cluster: Cluster, share: Share, count: int) -> None:
        if share.gpus:
            cluster.release_idle()
        self.cluster, self.share = cluster, share
        self.places = [Place(cluster, share) for _ in range(count)]
        cluster.callback(self.release)

    def __enter__(self) -> Booking:
        return self

    def __exit__(self, *error: object) -> None:
        self.release()

    @property
    def granted(self) -> list[Place]:
        """The places that nodes hold just now."""
        return [place for place in self.places if place.granted]

    def settle(self, wait: Wait) -> None:
        """Waits for one place, as long as `wait` allows, and for nodes on their way. Then it drops the other places."""
        while not self.granted:
            wait.pause()
        self._wait_for_new_nodes(min(wait.limit, NEW_NODE_SECONDS))
        kept = self.granted or self.places[:1]
        if len(kept) < len(self.places):
            say(f"Going on with {len(kept)} of {len(self.places)} workers: the cluster has no room for the others.")
        for place in self.places:
            if place not in kept:
                place.release()
        self.places = kept

    def _wait_for_new_nodes(self, limit: float) -> None:
        wait, last_hope = Wait("the autoscaler to start more GPU nodes", limit), time.monotonic()
        while len(self.granted) < len(self.places) and time.monotonic() - last_hope < PLACING_SECONDS:
            if wait.seconds + POLL_SECONDS > limit:
                return
            if self.share.gpus and gpus_to_come(self.cluster):
                last_hope = time.monotonic()
            wait.notify()
            time.sleep(POLL_SECONDS)

    @contextlib.contextmanager
    def watched(self, wait: Wait, abort: Callable[[], None]) -> Iterator[None]:
        """For work that blocks this thread. If it has no place for longer than `wait` allows, `abort` is called."""
        finished = threading.Event()
        gave_up: list[RecrayError] = []

        def watch() -> None:
            try:
                while not finished.wait(WATCH_SECONDS):
                    if self.granted:
                        wait.restart()
                    wait.check()
            except RecrayError as error:
                gave_up.append(error)
                abort()

        watcher = threading.Thread(target=watch, daemon=True)
        wait.restart()
        watcher.start()
        try:
            yield
        except Exception:
            if not gave_up:
                raise
        finally:
            finished.set()
            watcher.join()
        if gave_up:
            raise gave_up[0]

    def release(self) -> None:
        """Gives every place back."""
        places, self.places = self.places, []
        for place in places:
            place.release()

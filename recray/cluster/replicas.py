"""vLLM servers on the cluster's GPUs, each inside an actor that holds them."""

from __future__ import annotations

import contextlib
import os
import secrets
import time
from typing import Any

from recray.base.console import say
from recray.base.errors import RecrayError
from recray.cluster import resources
from recray.cluster.booking import Booking, Place
from recray.cluster.session import Cluster
from recray.cluster.waiting import Wait
from recray.llm.choice import Choice
from recray.llm.replica import Replica
from recray.llm.server import Endpoint

RESTART_SECONDS = 300  # how long a request waits for a server that has died to come back
RECOUNT_SECONDS = 10
STOP_SECONDS = 15
REPORT_SECONDS = 60  # after llm.start_timeout, for a replica to say why it is not healthy
MAX_RESTARTS = 3


class ReplicaActor:
    """Holds one server.

    Args:
        choice: The model and its settings.
        key: What requests must carry.
        loopback: Whether the cluster is one machine. Otherwise the server listens on its node's address.
        threads: The CPU threads that it may use.
    """

    def __init__(self, choice: Choice, key: str, loopback: bool, threads: int) -> None:
        self.choice, self.key, self.loopback = choice, key, loopback
        self.replica: Replica | None = None
        os.environ["OMP_NUM_THREADS"] = str(threads)

    def url(self) -> str | RecrayError:
        """Starts the server if need be, and gives its address once it is healthy, or why it isn't."""
        import ray

        try:
            if self.replica is None:
                host = "127.0.0.1" if self.loopback else ray.util.get_node_ip_address()
                self.replica = Replica(self.choice.settings, self.choice.model, self.choice.context, self.key, host)
            return self.replica.url()
        except RecrayError as error:
            return error

    def stop(self) -> None:
        """Returns once the server has ended."""
        if self.replica:
            self.replica.stop()


class Replicas:
    """Servers of the model in `choice`, on as many of the GPUs of `cluster` as are free, or `llm.replicas` at most.

    They start at the first `endpoint`. They stop when the same job trains or books other GPUs, so that it never
    waits for itself, and start again at the next `endpoint`.
    """

    def __init__(self, cluster: Cluster, choice: Choice) -> None:
        self.cluster, self.choice, self.key = cluster, choice, secrets.token_urlsafe(32)
        gpus = choice.settings.tensor_parallel * resources.wants_gpu(cluster, "auto")
        self.count = choice.settings.replicas or (resources.gpu_workers(cluster, gpus) if gpus else 1)
        self.share = resources.share(cluster, self.count, gpus, "llm.replicas and llm.tensor_parallel")
        self._booking: Booking | None = None
        self._actors: dict[Place, Any] = {}
        cluster.idle_holders.append(self.stop)
        cluster.callback(self.stop)

    def _actor_in(self, place: Place) -> Any:
        if place not in self._actors:
            actor = self.cluster.ray.remote(
                num_cpus=0,
                num_gpus=self.share.gpus,
                scheduling_strategy=place.strategy,
                max_restarts=MAX_RESTARTS,
                max_task_retries=MAX_RESTARTS,
            )(ReplicaActor)
            self._actors[place] = actor.remote(
                self.choice, self.key, loopback=self.cluster.alone, threads=self.share.threads
            )
        return self._actors[place]

    def endpoint(self) -> Endpoint:
        """Waits until the replicas that have a place are healthy. One whose node has died has a new address."""
        settings = self.choice.settings
        if self._booking is None:
            say(f"Starting up to {self.count} vLLM replica(s) of {self.choice.model}, with {self.share} each.")
            self._booking = Booking(self.cluster, self.share, self.count)
        try:
            self._booking.settle(Wait(f"{self.share} for vLLM", settings.start_timeout, "llm.start_timeout"))
            urls = self._healthy({place: self._actor_in(place).url.remote() for place in self._booking.places})
        except BaseException:
            self.stop()
            raise
        return Endpoint(urls, settings, self.key, RESTART_SECONDS)

    def _healthy(self, asked: dict[Place, Any]) -> list[str]:
        """The addresses of the replicas that come up. It is an error only if none does."""
        ray, limit = self.cluster.ray, self.choice.settings.start_timeout + REPORT_SECONDS
        wait = Wait(f"vLLM to load {self.choice.model}", limit, "llm.start_timeout")
        urls: list[str] = []
        faults: list[RecrayError] = []
        while asked and (not urls or any(place.granted for place in asked)):
            ready, _ = ray.wait(list(asked.values()), num_returns=len(asked), timeout=0)
            for place in [place for place, answer in asked.items() if answer in ready]:
                outcome = self._outcome(asked.pop(place))
                if isinstance(outcome, str):
                    urls.append(outcome)
                else:
                    faults.append(outcome)
                    self._drop(place)
            wait.pause()
        if not urls:
            raise faults[0]
        if faults:
            say(f"Going on with {len(urls)} vLLM replica(s), since {len(faults)} failed. {faults[0]}")
        return urls

    def _outcome(self, answer: Any) -> str | RecrayError:
        try:
            return self.cluster.ray.get(answer)  # type: ignore[no-any-return]
        except self.cluster.ray.exceptions.RayError as error:
            return RecrayError(f"A vLLM replica was lost: {error}")

    def _drop(self, place: Place) -> None:
        assert self._booking
        self._booking.places.remove(place)
        place.release()

    def stop(self) -> None:
        """Returns once the GPUs are free. A replica that is still starting ends with its actor."""
        booking, actors = self._booking, self._actors
        self._booking, self._actors = None, {}
        if booking is None:
            return
        ray = self.cluster.ray
        free_afterwards = ray.available_resources().get("GPU", 0) + len(booking.granted) * self.share.gpus
        with booking, contextlib.suppress(ray.exceptions.RayError):
            stopping = [actors[place].stop.remote() for place in booking.granted if place in actors]
            ray.get(stopping, timeout=STOP_SECONDS)
        # Ray's count lags behind, and the next stage sizes itself by it. Another job may take the GPUs meanwhile.
        deadline = time.monotonic() + RECOUNT_SECONDS
        while ray.available_resources().get("GPU", 0) < free_afterwards and time.monotonic() < deadline:
            time.sleep(0.1)

"""vLLM servers on the cluster's GPUs, each inside an actor that holds them."""

import contextlib
import secrets
from typing import Any

from recray.base.console import say
from recray.base.errors import RecrayError
from recray.cluster import resources
from recray.cluster.session import Cluster
from recray.llm.choice import Choice
from recray.llm.replica import Replica
from recray.llm.server import Endpoint

RESTART_SECONDS = 300


class ReplicaActor:
    def __init__(self, choice: Choice, key: str, alone: bool, threads: int) -> None:
        self.choice, self.key, self.alone, self.threads = choice, key, alone, threads
        self.replica: Replica | None = None

    def url(self) -> str | RecrayError:
        import os

        import ray

        try:
            if self.replica is None:
                os.environ["OMP_NUM_THREADS"] = str(self.threads)
                host = "127.0.0.1" if self.alone else ray.util.get_node_ip_address()
                self.replica = Replica(self.choice.settings, self.choice.model, self.choice.context, self.key, host)
            return self.replica.url()
        except RecrayError as error:
            return error

    def stop(self) -> None:
        if self.replica:
            self.replica.stop()


class Replicas:
    def __init__(self, cluster: Cluster, choice: Choice) -> None:
        settings, self.ray = choice.settings, cluster.ray
        gpus = settings.tensor_parallel * resources.wants_gpu(cluster, "auto")
        count = settings.replicas or (max(resources.gpu_places(cluster, gpus), 1) if gpus else 1)
        share = resources.share(cluster, count, gpus, "llm.replicas and llm.tensor_parallel")
        alone = len(cluster.nodes()) == 1 and not cluster.worker_groups()
        self.settings, self.key = settings, secrets.token_urlsafe(32)
        say(f"Starting {count} vLLM replica(s) of {choice.model}, with {gpus} GPU(s) each.")
        actor = self.ray.remote(num_cpus=0, num_gpus=gpus, max_restarts=3, max_task_retries=3)(ReplicaActor)
        self.actors: list[Any] = [actor.remote(choice, self.key, alone, share.threads) for _ in range(count)]

    def endpoint(self) -> Endpoint:
        """Waits until every replica is healthy. One whose node has died comes back at a new address."""
        urls = self.ray.get([actor.url.remote() for actor in self.actors])
        for url in urls:
            if isinstance(url, RecrayError):
                raise url
        return Endpoint(urls, self.settings, self.key, RESTART_SECONDS)

    def stop(self) -> None:
        """Returns once the GPUs are free. A replica that is still starting ends with its actor."""
        with contextlib.suppress(self.ray.exceptions.RayError):
            self.ray.get([actor.stop.remote() for actor in self.actors], timeout=15)
        for actor in self.actors:
            self.ray.kill(actor)

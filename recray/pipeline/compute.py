"""What does the heavy work of the stages: Ray, or this process alone."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

import torch

from recray.cluster import data, resources
from recray.cluster.fits import train_fits
from recray.cluster.replicas import Replicas
from recray.cluster.session import Cluster, local_cpus
from recray.graph.settings import TrainSettings
from recray.llm.choice import Choice, Hardware, endpoint_of
from recray.llm.engine import Runner
from recray.llm.messages import Answers, Reply, RequestGroup
from recray.llm.replies import ReplyStore
from recray.training.fit import Fit, execute

T = TypeVar("T")


class Compute(Protocol):
    """The stages give the same results on any of these."""

    @property
    def is_one_machine(self) -> bool:
        """Whether all the work is done on this machine."""

    def capacity(self) -> Hardware:
        """How many CPUs and GPUs the work can get."""

    def hardware(self) -> Hardware:
        """The `capacity`, with what the cards say of themselves. It may start a node to ask one."""

    def train(self, fits: list[Fit]) -> None:
        """Trains and stores the `fits`. Each comes after those that it starts from."""

    def spread(self, work: Callable[[slice], T], count: int) -> list[T]:
        """The results of `work` on consecutive slices of `count` rows."""

    def ask(
        self, choice: Choice, replies: ReplyStore, groups: Sequence[RequestGroup], stored: Answers
    ) -> Iterator[tuple[int, Answers]]:
        """Asks an LLM for what `stored` lacks, and keeps it in `replies`. Yields counts of groups, with new answers."""

    def release(self) -> None:
        """Frees the GPUs that hosted LLM replicas hold."""


class RayCompute:
    """Trains under Ray Train, and asks the LLM and spreads blocks of users through Ray Data.

    Args:
        cluster: It is started or joined on first use.
        settings: The `train` section.
    """

    def __init__(self, cluster: Cluster, settings: TrainSettings) -> None:
        self.cluster, self.settings = cluster, settings
        self._replicas: Replicas | None = None

    @property
    def is_one_machine(self) -> bool:
        return not self.cluster.joined

    def capacity(self) -> Hardware:
        return resources.capacity(self.cluster)

    def hardware(self) -> Hardware:
        return resources.hardware(self.cluster)

    def train(self, fits: list[Fit]) -> None:
        self.release()
        train_fits(self.cluster, self.settings, fits)

    def spread(self, work: Callable[[slice], T], count: int) -> list[T]:
        return data.spread(self.cluster, work, count)

    def ask(
        self, choice: Choice, replies: ReplyStore, groups: Sequence[RequestGroup], stored: Answers
    ) -> Iterator[tuple[int, Answers]]:
        if self.is_one_machine:  # on a cluster, the nodes that run the model fetch it
            choice.download()
        endpoint = endpoint_of(choice.settings) if choice.engine == "server" else None
        if choice.engine == "vllm":
            self._replicas = self._replicas or Replicas(self.cluster, choice)
            endpoint = self._replicas.endpoint()
        return data.ask(self.cluster, choice, endpoint, replies, groups, stored)

    def release(self) -> None:
        replicas, self._replicas = self._replicas, None
        if replicas:
            replicas.stop()


class LocalCompute:
    """Works in this process, as a study's trials do inside their Ray Tune workers. It hosts no vLLM.

    Args:
        kernel: `train.kernel`.
        device: For training. It may be a GPU only if the caller has booked one.
    """

    def __init__(self, kernel: str = "auto", device: torch.device | str = "cpu") -> None:
        self.kernel, self.device = kernel, torch.device(device)

    @property
    def is_one_machine(self) -> bool:
        return True

    def capacity(self) -> Hardware:
        return Hardware(local_cpus())

    def hardware(self) -> Hardware:
        return self.capacity()

    def train(self, fits: list[Fit]) -> None:
        for fit in fits:
            execute(fit, self.kernel, self.device)

    def spread(self, work: Callable[[slice], T], count: int) -> list[T]:
        return [work(slice(0, count))]

    def ask(
        self, choice: Choice, replies: ReplyStore, groups: Sequence[RequestGroup], stored: Answers
    ) -> Iterator[tuple[int, Answers]]:
        async def keep(key: str, reply: Reply) -> None:
            replies.add("local", key, reply)

        answers = dict(stored)
        asyncio.run(Runner(choice.open()).run(groups, answers, keep))
        yield len(groups), {key: answer for key, answer in answers.items() if key not in stored}

    def release(self) -> None:
        pass

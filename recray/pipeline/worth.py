"""Measures the served system against the one that a run with no LLM would serve."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from recray.base.console import say
from recray.base.seeds import seed_for
from recray.config import CONTROLS, Config
from recray.graph.models import is_trainable, model_class
from recray.graph.settings import ModelSettings
from recray.pipeline import needs
from recray.pipeline.comparing import Comparison
from recray.pipeline.evaluating import evaluate
from recray.pipeline.fits import PLAIN_MODEL, train_missing
from recray.pipeline.folds import Splits
from recray.pipeline.rerank import Reranks
from recray.pipeline.statistics import Statistics
from recray.pipeline.systems import Augmentation, System, make_systems
from recray.pipeline.workspace import Workspace
from recray.voting.worth import CANT_TELL, Gain, Worth, weigh


def _needs_llm(settings: ModelSettings) -> bool:
    return any(need in needs.LLM_INPUTS for need in model_class(settings).needs)


def _without_llm(config: Config) -> Config:
    """The job, less the models that can't be trained with no LLM."""

    def kept(names: list[str]) -> list[str]:
        trained = {name for name in names if name not in CONTROLS and is_trainable(name)}
        return [name for name in names if not (name in trained and _needs_llm(needs.model_settings(config, name)))]

    return config.model_copy(
        update={
            "model": config.model.rival(PLAIN_MODEL) if _needs_llm(config.model) else config.model,
            "baselines": kept(config.baselines),
            "ranker": config.ranker.model_copy(update={"members": kept(config.ranker.members)}),
        }
    )


@dataclass(frozen=True)
class Weighing:
    """What a run has made, as far as the verdict on its LLM needs it.

    Args:
        space: Where the work is done.
        splits: The folds.
        statistics: What the systems share. Other seeds reuse it, so only their training differs.
        config: The job.
        added: What the LLM added to the log.
        comparison: The job's systems, and the one that is served.
    """

    space: Workspace
    splits: Splits
    statistics: Statistics
    config: Config
    added: Augmentation
    comparison: Comparison

    def _systems(self, with_llm: bool, seed: int) -> dict[str, System]:
        config, added = self.config.model_copy(update={"seed": seed}), self.added
        if not with_llm:  # edges from a file are not this LLM's work
            given = config.augment.edges is not None
            controls = added.control_edges if given else {}
            config, added = _without_llm(config), Augmentation(added.edges if given else None, controls, {})
        return make_systems(self.space, self.splits, self.statistics, config, added)

    def _train(self, systems: list[System], for_test: bool) -> None:
        fold = (self.splits.test if for_test else self.splits.validation).fitted_on
        train_missing(self.space, [fit for system in systems for fit in system.fits(fold)])

    def _training_used_llm(self) -> bool:
        selected, fold = self.comparison.selected, self.splits.training
        if selected in CONTROLS:
            return False
        twin = self._systems(with_llm=False, seed=self.config.seed).get(selected)
        own_fits = [fit.entry for fit in self.comparison.systems[selected].fits(fold)]
        return twin is None or [fit.entry for fit in twin.fits(fold)] != own_fits

    def _selected_without(self) -> str:
        """As a run with no LLM would choose."""
        systems = self._systems(with_llm=False, seed=self.config.seed)
        self._train(list(systems.values()), for_test=False)
        valid = {name: evaluate(self.space, one, self.splits.validation).ndcg.mean() for name, one in systems.items()}
        return max(reversed(valid), key=valid.__getitem__)

    def _test_ndcg(self, rival: str) -> np.ndarray:
        """(With, without) x seeds x users."""
        count, first = self.config.llm.verdict_seeds, self.config.seed
        seeds = [first, *(seed_for(first, "verdict", repeat) for repeat in range(1, count))]
        served = [self._systems(with_llm=True, seed=seed)[self.comparison.selected] for seed in seeds]
        rivals = [self._systems(with_llm=False, seed=seed)[rival] for seed in seeds]
        self._train([*served, *rivals], for_test=True)
        ndcg = [evaluate(self.space, system, self.splits.test).ndcg for system in (*served, *rivals)]
        return np.array(ndcg, float).reshape(2, count, -1)

    def worth(self, reranks: Reranks) -> dict[str, Any]:
        """The verdict, given the `reranks` too. More is trained only if the served system's training used the LLM."""
        rival = self.comparison.selected
        gains, without = [], float(self.comparison.test[rival].ndcg.mean())
        if self._training_used_llm():
            seeds = self.config.llm.verdict_seeds
            say(f"Comparing {rival} with and without the LLM, over {seeds} training seed(s) (llm.verdict_seeds).")
            rival = self._selected_without()
            with_llm, without_llm = self._test_ndcg(rival)
            gains, without = [Gain.of(with_llm - without_llm)], float(without_llm.mean())
        if reranks.served and reranks.test_gaps is not None:
            gains.append(Gain.of(reranks.test_gaps[None]))
        worth = weigh(gains, without)
        if reranks.served and reranks.test_gaps is None:  # the budget left nothing for its test
            worth = Worth(CANT_TELL, worth.gain, [-1.0, 1.0], without, users=0, seeds=worth.seeds)
        return asdict(worth) | {"system_without": rival}

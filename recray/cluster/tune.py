"""Runs trials under Ray Tune."""

import uuid
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recray.base.files import Location
from recray.cluster import resources
from recray.cluster.session import Cluster, environment, hush

Values = dict[str, Any]
Trial = Callable[[Values, Callable[[Values], None], Any], None]  # (settings, report, device)


@dataclass(frozen=True)
class Search:
    """Either the `points` of a grid, or `count` draws by Optuna from `space`."""

    points: list[Values] | None
    space: dict[str, Any]
    count: int
    goals: dict[str, str]  # metric to "max" or "min"; the first is the main one
    known: list[tuple[Values, list[float]]]
    grace: int | None  # epochs before ASHA may stop a trial; None turns it off
    seed: int


def _searcher(search: Search) -> Any:
    import optuna
    from ray.tune.search import BasicVariantGenerator
    from ray.tune.search.optuna import OptunaSearch

    if search.points is not None:
        return BasicVariantGenerator()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    single = len(search.goals) == 1
    metrics, modes = list(search.goals), list(search.goals.values())
    sampler = optuna.samplers.TPESampler(seed=search.seed, n_startup_trials=6)
    searcher: Any = OptunaSearch(
        search.space, metrics[0] if single else metrics, modes[0] if single else modes, sampler=sampler
    )
    for point, scores in search.known:
        searcher._ot_study.add_trial(optuna.trial.create_trial(params=point, distributions=search.space, values=scores))
    return searcher


def run_trials(
    cluster: Cluster,
    folder: Location,
    search: Search,
    trial: Trial,
    finished: Callable[[Values, Values, str | None], None],
    parallel: int | None,
    device: str,
) -> None:
    """`finished(settings, last report, error)` is called here as each trial ends."""
    gpus = resources.wants_gpu(cluster, device)
    room = resources.gpu_places(cluster, 1) if gpus else int(resources.hardware(cluster).cpus)
    parallel = min(parallel or max(room, 1), search.count)
    share = resources.share(cluster, parallel, gpus, "study.parallel")
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler

    hush()

    def settings(config: Values) -> Values:
        return config if search.points is None else search.points[config["point"]]

    def trainable(config: Values) -> None:
        import torch

        torch.set_num_threads(share.threads)
        trial(settings(config), tune.report, torch.device("cuda" if gpus else "cpu"))

    class Recorder(tune.Callback):
        def __init__(self, tell: Callable[[Values, Values, str | None], None]) -> None:
            self.tell = tell

        def __reduce__(self) -> tuple[Any, ...]:
            return tune.Callback, ()  # Tune saves its settings for a restore that is never used

        def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
            self.tell(settings(trial.config), trial.last_result, None)

        def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
            # `trial.get_error` reads the storage folder, which this file reaches only at the next sync.
            error = Path(trial.error_file).read_text().strip().splitlines()[-1]
            self.tell(settings(trial.config), trial.last_result, error)

    asha = search.grace and ASHAScheduler("epoch", next(iter(search.goals)), "max", 10**6, search.grace, 2)
    bundle = {"CPU": share.cpus, "GPU": gpus, "memory": 2**20}
    with environment({"RAY_AIR_NEW_OUTPUT": "0"}), warnings.catch_warnings(action="ignore"):
        tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory([bundle])),
            param_space={} if search.points is None else {"point": tune.grid_search(list(range(search.count)))},
            tune_config=tune.TuneConfig(
                search_alg=_searcher(search),
                scheduler=asha or None,
                num_samples=search.count if search.points is None else 1,
                max_concurrent_trials=parallel,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=uuid.uuid4().hex[:8],
                storage_path=folder.path,
                storage_filesystem=folder.system,
                callbacks=[Recorder(finished)],
                failure_config=tune.FailureConfig(max_failures=1),
                sync_config=tune.SyncConfig(sync_period=5),
                verbose=0,
            ),
        ).fit()

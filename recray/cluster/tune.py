"""Runs trials under Ray Tune."""

from __future__ import annotations

import uuid
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recray.base.errors import RecrayError
from recray.base.files import Location
from recray.cluster import resources
from recray.cluster.devices import can_use_gpu, use_threads
from recray.cluster.resources import Share
from recray.cluster.session import Cluster, environment, hush
from recray.cluster.waiting import Wait

Values = dict[str, Any]
Trial = Callable[[Values, Callable[[Values], None], Any], None]  # (settings, report, device)
Finished = Callable[[Values, Values, str | None], None]  # (settings, last report, error)

RANDOM_TRIALS = 6  # before TPE takes over
NO_LAST_EPOCH = 10**6  # trials end by themselves
SYNC_SECONDS = 5


@dataclass(frozen=True)
class Search:
    """The trials to run.

    Args:
        points: The settings of each trial of a grid. None has Optuna draw them.
        space: Optuna's distribution for each setting.
        count: The number of trials.
        goals: "max" or "min" for each metric. The first is the main one.
        known: The settings and the goals' values of earlier trials.
        grace: Epochs before ASHA may stop a trial. None turns it off.
        seed: For the draws.
    """

    points: list[Values] | None
    space: dict[str, Any]
    count: int
    goals: dict[str, str]
    known: list[tuple[Values, list[float]]]
    grace: int | None
    seed: int

    def settings(self, config: Values) -> Values:
        """The settings of the trial whose Tune `config` this is."""
        return config if self.points is None else self.points[config["point"]]


def _searcher(search: Search) -> Any:
    import optuna
    from ray.tune.search import BasicVariantGenerator
    from ray.tune.search.optuna import OptunaSearch

    if search.points is not None:
        return BasicVariantGenerator()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    metrics, modes = list(search.goals), list(search.goals.values())
    single = len(metrics) == 1
    searcher: Any = OptunaSearch(
        search.space,
        metric=metrics[0] if single else metrics,
        mode=modes[0] if single else modes,
        sampler=optuna.samplers.TPESampler(seed=search.seed, n_startup_trials=RANDOM_TRIALS),
    )
    for point, scores in search.known:
        searcher._ot_study.add_trial(optuna.trial.create_trial(params=point, distributions=search.space, values=scores))
    return searcher


def _scheduler(search: Search) -> Any:
    from ray.tune.schedulers import ASHAScheduler

    if not search.grace:
        return None
    main_goal = next(iter(search.goals))
    return ASHAScheduler(
        time_attr="epoch",
        metric=main_goal,
        mode=search.goals[main_goal],
        max_t=NO_LAST_EPOCH,
        grace_period=search.grace,
        reduction_factor=2,
    )


def _trainable(search: Search, trial: Trial, share: Share, device: str) -> Any:
    from ray import tune

    def trainable(config: Values, trial: Trial) -> None:
        import torch

        use_threads(share.threads)
        on_gpu = can_use_gpu(share.gpus, device)
        trial(search.settings(config), tune.report, torch.device("cuda" if on_gpu else "cpu"))

    # Tune writes its trainable to its folder. `trial` holds the job's settings, keys included, so it goes apart.
    with_trial = tune.with_parameters(trainable, trial=trial)
    return tune.with_resources(with_trial, tune.PlacementGroupFactory([share.bundle]))


def _watcher(search: Search, finished: Finished, wait: Wait) -> Any:
    """Tune's callback and stopper in one. Its `error` is set if it has given up waiting for room."""
    from ray import tune

    class Watcher(tune.Callback, tune.Stopper):
        def __init__(self, tell: Finished) -> None:
            self.tell = tell
            self.error: RecrayError | None = None

        def __reduce__(self) -> tuple[Any, ...]:
            return tune.Callback, ()  # Tune saves its settings for a restore that is never used

        def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
            self.tell(search.settings(trial.config), trial.last_result, None)

        def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
            # `trial.get_error` reads the storage folder, which this file reaches only at the next sync.
            last_line = Path(trial.error_file).read_text().strip().splitlines()[-1]
            self.tell(search.settings(trial.config), trial.last_result, last_line)

        def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
            if any(trial.status == trial.RUNNING for trial in trials):
                wait.restart()
            try:
                wait.check()
            except RecrayError as error:  # raised here, it would leave Tune's requests for resources behind
                self.error = error

        def __call__(self, trial_id: str, result: Values) -> bool:
            return False

        def stop_all(self) -> bool:
            return self.error is not None

    return Watcher(finished)


def run_trials(
    cluster: Cluster,
    folder: Location,
    search: Search,
    trial: Trial,
    finished: Finished,
    parallel: int | None,
    device: str,
) -> None:
    """Runs the trials of a search, as many at once as the cluster has room for.

    Args:
        cluster: Where they run.
        folder: For Tune's logs.
        search: Which trials to run.
        trial: Called on a worker as `trial(settings, report, device)`.
        finished: Called here as `finished(settings, last report, error)` as each trial ends.
        parallel: The most at once. By default, one for each GPU, or else for each CPU.
        device: The setting `train.device`.
    """
    gpus = resources.wants_gpu(cluster, device)
    room = resources.gpu_workers(cluster, 1) if gpus else int(resources.capacity(cluster).cpus)
    parallel = min(parallel or room, search.count)
    share = resources.share(cluster, parallel, gpus, "study.parallel")
    cluster.release_idle()
    from ray import tune

    hush()
    is_grid, name = search.points is not None, uuid.uuid4().hex[:8]
    watcher = _watcher(search, finished, Wait(f"{share} to run a trial on"))
    with environment({"RAY_AIR_NEW_OUTPUT": "0"}), warnings.catch_warnings(action="ignore"):
        tuner = tune.Tuner(
            _trainable(search, trial, share, device),
            param_space={"point": tune.grid_search(list(range(search.count)))} if is_grid else {},
            tune_config=tune.TuneConfig(
                search_alg=_searcher(search),
                scheduler=_scheduler(search),
                num_samples=1 if is_grid else search.count,
                max_concurrent_trials=parallel,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=name,
                storage_path=folder.path,
                storage_filesystem=folder.system,
                callbacks=[watcher],
                stop=watcher,
                failure_config=tune.FailureConfig(max_failures=1),
                sync_config=tune.SyncConfig(sync_period=SYNC_SECONDS),
                verbose=0,
            ),
        )
        try:
            tuner.fit()
        finally:
            _delete_pickles(folder / name)
    if watcher.error:
        raise watcher.error


def _delete_pickles(folder: Location) -> None:
    """Tune keeps them to restore a search from. recray resumes from its own store."""
    for file in folder.files(recursive=True):
        if file.name.endswith(".pkl") or file.name.startswith(("experiment_state-", "basic-variant-state-")):
            file.delete()

"""Runs a training function on Ray Train's workers."""

import threading
import uuid
from collections.abc import Callable
from typing import Any

import yaml

from recray.base.errors import InputError, RecrayError
from recray.base.files import Location
from recray.cluster import resources
from recray.cluster.session import Cluster, hush
from recray.graph.losses import Shard
from recray.graph.settings import TrainSettings

MAX_FAILURES = 3


def _runtime_env(file: str | None) -> dict[str, Any]:
    try:
        return dict(yaml.safe_load(Location.of(file).read())) if file else {}
    except (OSError, yaml.YAMLError, TypeError, ValueError) as error:
        raise InputError(f"train.runtime_env: can't read {file}: {error}") from None


def train(
    cluster: Cluster, settings: TrainSettings, work: Callable[[Shard, Any], None], tick: Callable[[], None]
) -> None:
    """Calls `work(shard, device)` on each worker, and again after a failure: it must resume from the store.

    Meanwhile `tick` is called here, a few times a second.
    """
    share = resources.share(cluster, settings.workers, resources.wants_gpu(cluster, settings.device), "train.workers")
    import ray.train
    from ray.train.torch import TorchTrainer, get_device

    hush()
    assert cluster.store is not None
    folder = cluster.store / "ray-train" / uuid.uuid4().hex

    def worker() -> None:
        import torch

        torch.set_num_threads(share.threads)
        context = ray.train.get_context()
        try:
            device = get_device() if share.gpus else torch.device("cpu")
            work(Shard(context.get_world_rank(), context.get_world_size()), device)
        except InputError as error:  # another try would end the same way
            (folder / "refused").write(str(error))

    trainer = TorchTrainer(
        worker,
        scaling_config=ray.train.ScalingConfig(
            num_workers=settings.workers,
            use_gpu=bool(share.gpus),
            resources_per_worker={"CPU": share.cpus, "memory": 2**20} | ({"GPU": 1} if share.gpus else {}),
            placement_strategy="PACK" if share.gpus else "SPREAD",
        ),
        run_config=ray.train.RunConfig(  # type: ignore[call-arg]
            name="train",
            storage_path=folder.path,
            storage_filesystem=folder.system,
            failure_config=ray.train.FailureConfig(max_failures=MAX_FAILURES),
            worker_runtime_env=_runtime_env(settings.runtime_env),
        ),
    )
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(0.5):
            tick()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        trainer.fit()
        if (folder / "refused").exists():
            raise InputError((folder / "refused").read().decode())
    except ray.train.TrainingFailedError as error:
        raise RecrayError(f"Training failed. Run again to resume from its last checkpoint.\n{error}") from None
    except SystemExit:  # how Ray Train passes on Ctrl-C
        raise KeyboardInterrupt from None
    finally:
        finished.set()
        watcher.join()
        folder.delete()

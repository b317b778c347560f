"""The Ray cluster that a run joins, or the private one that it starts. Nothing starts before it is needed."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import secrets
import signal
import sys
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from recray.base.console import say
from recray.base.errors import InputError, RecrayError
from recray.base.files import Location

TOKEN_FILE = ".ray/auth_token"
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    "RAY_BACKEND_LOG_LEVEL": "fatal",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # seconds of start-up, and checkpoints already cover it
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "THP_MEM_ALLOC_ENABLE": "1",  # torch then asks for huge pages, which speeds up gathers
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
}
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


@contextlib.contextmanager
def environment(values: dict[str, str]) -> Iterator[None]:
    before = {key: os.environ.get(key) for key in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for key, value in before.items():
            if value is None:
                os.environ.pop(key, None)
            else:
                os.environ[key] = value


@functools.cache
def _token() -> str:
    """The user's own, if they have one. Ray remembers the first token that a process sees."""
    own = Path.home() / TOKEN_FILE
    return os.environ.get("RAY_AUTH_TOKEN") or (own.read_text() if own.is_file() else secrets.token_hex(32))


@contextlib.contextmanager
def quiet_home() -> Iterator[str]:
    """The user's home by way of links, plus the file without which Ray's head asks the cloud metadata addresses."""
    with tempfile.TemporaryDirectory(prefix="recray-") as name:
        home = Path(name)
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        (home / TOKEN_FILE).parent.mkdir(0o700)
        (home / TOKEN_FILE).touch(0o600)
        (home / TOKEN_FILE).write_text(_token())
        with contextlib.suppress(OSError):
            (Path.home() / ".cache").mkdir(exist_ok=True)
        with contextlib.suppress(OSError):
            for entry in Path.home().iterdir():
                if not (home / entry.name).exists():
                    (home / entry.name).symlink_to(entry)
        yield name


@contextlib.contextmanager
def _without_stderr() -> Iterator[None]:
    """Ray's C++ core announces its settings there as it starts. Its failures are raised all the same."""
    sys.stderr.flush()
    with open(os.devnull, "w") as nowhere, os.fdopen(os.dup(2), "w") as kept:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), 2)


def local_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def hush() -> None:
    """Ray's libraries set up their own log handlers on import. Their files under Ray's session folder remain."""
    for name in ("ray", "ray.data", "ray.train", "ray.tune"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


class Cluster(contextlib.ExitStack):
    def __init__(self, store: Location | None, dashboard: bool = False) -> None:
        super().__init__()
        self.store, self.dashboard = store, dashboard
        self.joined = os.environ.get("RAY_ADDRESS", "local") not in ("", "local") or (
            "ray" in sys.modules and sys.modules["ray"].is_initialized()
        )
        self._ray: Any = None
        self._notice = ""

    @property
    def ray(self) -> Any:
        if self._ray is None:
            self.enter_context(environment({key: os.environ.get(key, value) for key, value in QUIET.items()}))
            on_terminate = signal.getsignal(signal.SIGTERM)
            with _without_stderr():
                self._ray = self._join() if self.joined else self._start()
            if on_terminate is signal.default_int_handler:  # Ray puts its own in place, which skips our clean-up
                with contextlib.suppress(ValueError):  # not the main thread
                    signal.signal(signal.SIGTERM, on_terminate)
            if self._notice:
                say(self._notice)
            self._check_store()
        return self._ray

    def _join(self) -> Any:
        import ray

        if not ray.is_initialized():
            try:
                ray.init(logging_level=logging.ERROR, log_to_driver=False)
            except (ConnectionError, ray.exceptions.AuthenticationError) as error:
                raise RecrayError(f"Can't join the Ray cluster at RAY_ADDRESS: {error}") from None
            self.callback(ray.shutdown)
        return ray

    def _start(self) -> Any:
        self.enter_context(environment(LOOPBACK))
        import ray
        from ray._private import ray_constants, utils

        # Ray reads the variable on import, which the caller may have done already.
        self.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
        ray_constants.ENABLE_RAY_CLUSTER = False
        home = self.enter_context(quiet_home())
        with environment({"HOME": home, "RAY_USAGE_STATS_ENABLED": "0"}):
            self.callback(ray.shutdown)
            context = ray.init(
                "local",
                num_cpus=max(min(local_cpus(), int(utils.get_num_cpus())), 1),
                object_store_memory=2**29,  # arrays travel through the store, not through Ray
                include_dashboard=self.dashboard,
                logging_level=logging.ERROR,
                log_to_driver=False,
                _node_ip_address="127.0.0.1",
            )
        if self.dashboard:
            self._notice = f"Ray dashboard: http://{context.dashboard_url} (its token is in {home}/{TOKEN_FILE})"
        return ray

    def nodes(self) -> list[dict[str, Any]]:
        return [node for node in self.ray.nodes() if node["Alive"]]

    def worker_groups(self) -> list[tuple[dict[str, float], int]]:
        """The resources and the greatest count of each kind of node that an autoscaler may add."""
        config = self.ray._private.state.state.get_cluster_config() if self.joined else None
        groups = config.node_group_configs if config else []
        return [
            (dict(group.resources), group.max_count) for group in groups if group.max_count and "head" not in group.name
        ]

    def _check_store(self) -> None:
        if not (self.joined and self.store and self.store.is_local):
            return
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        probe = self.store / f"probe-{uuid.uuid4().hex}"
        probe.write(b"")
        try:
            sees = self.ray.remote(num_cpus=0)(lambda path: os.path.exists(path))
            places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in self.nodes()]
            shared = len(places) == 1 or all(
                self.ray.get([sees.options(scheduling_strategy=p).remote(probe.path) for p in places])
            )
            # Nodes that are yet to start can't be asked, but they won't have this machine's system disk.
            if self.worker_groups():
                shared = shared and os.stat(probe.path).st_dev != os.stat("/").st_dev
        finally:
            probe.delete()
        if not shared:
            raise InputError(f"out: not every node of the cluster can reach {self.store}. Use s3:// or a shared mount.")

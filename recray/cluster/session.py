"""The Ray cluster that a run joins, or the private one that it starts. Nothing starts before it is needed."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import re
import secrets
import signal
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recray.base.console import say
from recray.base.errors import InputError, RecrayError
from recray.base.files import Location
from recray.cluster import storage
from recray.cluster.autoscaler import Autoscaling, read_autoscaling
from recray.cluster.devices import LOOPBACK_INTERFACE
from recray.training.memory import WORKER_ENVIRONMENT

if TYPE_CHECKING:
    from recray.cluster.train import TrainRun
    from recray.llm.choice import Hardware

OBJECT_STORE_BYTES = 2**29  # arrays travel through recray's store, not through Ray's
CONNECT_SECONDS = 30
TOKEN_FILE = ".ray/auth_token"
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_BACKEND_LOG_LEVEL": "fatal",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "THP_MEM_ALLOC_ENABLE": "1",  # torch then asks for huge pages, which speeds up gathers
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
}
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE}


@contextlib.contextmanager
def environment(values: dict[str, str]) -> Iterator[None]:
    """Sets the environment variables in `values` for a while."""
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


def _require_listener(address: str) -> None:
    """Ray would try a head that is down for many minutes, in silence."""
    if found := re.fullmatch(r"\[?([^/\]]+)\]?:(\d{1,5})", address):
        try:
            socket.create_connection((found[1], int(found[2])), CONNECT_SECONDS).close()
        except (OSError, OverflowError) as error:
            raise RecrayError(f"Can't join the Ray cluster at RAY_ADDRESS={address}: {error}") from None


def local_cpus() -> int:
    """The CPUs that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def hush() -> None:
    """Ray's libraries set up their own log handlers on import. Their files under Ray's session folder remain."""
    for name in ("ray", "ray.data", "ray.train", "ray.tune"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


class Cluster(contextlib.ExitStack):
    """A job's connection to Ray. As a context manager, it ends what it started and gives back what it booked.

    It joins the cluster that RAY_ADDRESS names, or one that this process has joined. Otherwise it starts a private
    one on loopback.

    Args:
        store: The folder that the workers share. A joined cluster whose nodes can't all reach it is refused.
        dashboard: Whether a private cluster serves Ray's dashboard.
    """

    def __init__(self, store: Location | None, dashboard: bool = False) -> None:
        super().__init__()
        self.store, self.dashboard = store, dashboard
        named = os.environ.get("RAY_ADDRESS", "local") not in ("", "local")
        connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        self.joined = named or connected
        self.surveyed: Hardware | None = None  # what the GPU nodes have said
        self.train_run: TrainRun | None = None  # Train workers that are kept between fits
        self.engines: dict[str, Any] = {}  # actors that keep an embedded LLM loaded, by its name
        self.idle_holders: list[Callable[[], None]] = []  # each ends an LLM that is not being asked just now
        self._ray: Any = None
        self._notice = ""

    @property
    def ray(self) -> Any:
        """The module `ray`, connected."""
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
            _require_listener(os.environ.get("RAY_ADDRESS", ""))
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
        with environment(WORKER_ENVIRONMENT | {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0"}):
            self.callback(ray.shutdown)
            context = ray.init(
                "local",
                num_cpus=max(min(local_cpus(), int(utils.get_num_cpus())), 1),
                object_store_memory=OBJECT_STORE_BYTES,
                include_dashboard=self.dashboard,
                logging_level=logging.ERROR,
                log_to_driver=False,
                _node_ip_address="127.0.0.1",
            )
        if self.dashboard:
            self._notice = f"Ray dashboard: http://{context.dashboard_url} (its token is in {home}/{TOKEN_FILE})"
        return ray

    def nodes(self) -> list[dict[str, Any]]:
        """Ray's records of the live nodes."""
        return [node for node in self.ray.nodes() if node["Alive"]]

    @functools.cached_property
    def autoscaling(self) -> Autoscaling:
        """The nodes that may be added."""
        return read_autoscaling(self.ray) if self.joined else Autoscaling()

    @property
    def alone(self) -> bool:
        """Whether the cluster is one node, and will stay so."""
        return len(self.nodes()) == 1 and not self.autoscaling.types

    def beside_driver(self) -> Any:
        """The `scheduling_strategy` that puts an actor on this process's node."""
        node_id = self.ray.get_runtime_context().get_node_id()
        return self.ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node_id, soft=False)

    def release_idle(self) -> None:
        """Frees the GPUs and memory of idle LLMs, so that the job never waits for what it holds itself."""
        for release in self.idle_holders:
            release()

    def _check_store(self) -> None:
        if not (self.joined and self.store and self.store.is_local) or self.alone:
            return
        # Nodes that are yet to start can't be asked, but they won't have this machine's disks.
        new_nodes_lack_it = self.autoscaling.types and storage.on_own_disk(self.store.path)
        node_ids = [node["NodeID"] for node in self.nodes()]
        if new_nodes_lack_it or not storage.seen_by_all(self.ray, self.store, node_ids):
            raise InputError(f"out: not every node of the cluster can reach {self.store}. Use s3:// or a shared mount.")

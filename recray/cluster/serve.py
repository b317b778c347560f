"""The server, on Ray Serve: replicas that hold the model, behind a gateway that checks and batches requests.

`recray serve` runs the gateway in its own process, which saves each request the hop through Serve's proxy.
On a cluster, `build` makes the gateway a deployment too.
"""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import socket
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pydantic import Field, field_validator

from recray.base.console import say
from recray.base.errors import InputError, RecrayError
from recray.base.seeds import digest
from recray.base.settings import Settings
from recray.cluster.session import Cluster, environment
from recray.llm.settings import LlmSettings

if TYPE_CHECKING:
    from recray.serving.batching import Backend, Call, Replies

ATTEMPTS = 3  # for a batch whose replica dies. A request changes nothing, so it is safe to send again.
BATCHES_HELD = 8  # by a replica, from all gateways
REQUESTS_HELD = 1024  # by a gateway on a cluster: more than it lets wait, so that it is the one to say 503
DRAIN_SECONDS = 10
KEEP_ALIVE_SECONDS = 75  # longer than a load balancer's, so that it is never the server that hangs up
# For the processes of a private cluster. Requests are small, so threads within one cost more than they save.
PRIVATE = {"RAY_SERVE_LOG_TO_STDERR": "0", "OMP_NUM_THREADS": "1", "RAY_task_events_report_interval_ms": "0"}


class ServeSettings(Settings):
    """What to serve. They are the `args` of jobs/serve.yaml, and the options of `recray serve`.

    Attributes:
        run: A run's folder, or a model folder.
        replicas: The processes that hold the model.
        llm_url: A server for the rerank, in place of the run's engine.
        llm_timeout: The seconds after which the model's own order is served.
        trust_model: Whether the folder's own LLM command, arguments and key variable may be used.
    """

    run: str
    replicas: int = Field(2, ge=1)
    llm_url: str | None = None
    llm_timeout: float = Field(2.0, gt=0)
    trust_model: bool = False

    @field_validator("llm_url")
    @classmethod
    def _is_address(cls, url: str | None) -> str | None:
        LlmSettings(url=[url] if url else [])
        return url


class Model:
    """A replica for `settings`. It keeps its copy of the model under the name `cache`, if one is given."""

    def __init__(self, settings: ServeSettings, cache: str | None) -> None:
        from recray.serving.answering import LlmAccess
        from recray.serving.replica import ModelReplica

        _listen_as_the_node_does()
        llm = LlmAccess(settings.llm_url, settings.trust_model, settings.llm_timeout)
        self._replica = ModelReplica(settings.run, _cache_folder(cache or digest(settings.run)), llm)
        self._replica.watch()

    async def answer(self, calls: list[Call]) -> Replies:
        """Answers a batch of `calls`. It does not yield, so a replica works on one batch at a time."""
        return self._replica.answer(calls)


def _cache_folder(name: str) -> str:
    """A folder of this node's Ray session."""
    from ray._private import worker

    return os.path.join(worker.global_worker.node.get_session_dir_path(), "recray-models", name)


def _listen_as_the_node_does() -> None:
    """Keeps a replica on loopback if its node is. Serve would open a gRPC port on every interface, with no setting."""
    from ray.serve._private import replica
    from ray.util import get_node_ip_address

    if get_node_ip_address() != "127.0.0.1":
        return
    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: add_port(server, address.replace("[::]", "127.0.0.1"))


def _replicas(settings: ServeSettings, cpus: int, cache: str | None = None) -> Any:
    from ray import serve

    deployment = serve.deployment(
        Model,
        num_replicas=settings.replicas,
        max_ongoing_requests=BATCHES_HELD,
        ray_actor_options={"num_cpus": cpus},
        health_check_period_s=1,
        graceful_shutdown_wait_loop_s=0.2,
        max_constructor_retry_count=2,
        logging_config={"enable_access_log": False},
    )
    return deployment.bind(settings, cache)


def _backend(handle: Any) -> Backend:
    from ray.exceptions import RayActorError

    answer = handle.options(method_name="answer")

    async def send(calls: list[Call]) -> Replies:
        for _ in range(ATTEMPTS - 1):
            with contextlib.suppress(RayActorError):
                return await answer.remote(calls)
        return await answer.remote(calls)

    return send


def build(args: dict[str, Any]) -> Any:
    """The Serve application for a cluster. `args` are `ServeSettings`. Callers need the token, wherever it listens."""
    from ray import serve

    from recray.config import build as settings_from
    from recray.serving.http import create_app, token_for

    settings = settings_from(ServeSettings, args, "args.")

    @serve.deployment(
        max_ongoing_requests=REQUESTS_HELD,
        max_queued_requests=REQUESTS_HELD,
        ray_actor_options={"num_cpus": 0},  # like Serve's own proxy, it mostly waits
        logging_config={"enable_access_log": False},
    )
    @serve.ingress()
    class Gateway:
        def __init__(self, model: Any) -> None:
            _listen_as_the_node_does()
            self._model = model

        def __serve_build_asgi_app__(self) -> Any:
            return create_app(_backend(self._model), lanes=settings.replicas, token=token_for(None))

    return Gateway.bind(_replicas(settings, cpus=1))  # type: ignore[attr-defined]


@contextlib.contextmanager
def replicas_running(settings: ServeSettings) -> Iterator[Any]:
    """A handle on the replicas for `settings`: on the cluster at RAY_ADDRESS, or on a private one."""
    with Cluster(None) as cluster:
        private, name = not cluster.joined, f"recray-{uuid.uuid4().hex[:8]}"
        if private:
            cluster.enter_context(environment({key: os.environ.get(key, value) for key, value in PRIVATE.items()}))
        cluster.nodes()
        from ray import serve

        if private:
            cluster.callback(shutil.rmtree, _cache_folder(name), ignore_errors=True)
        serve.start(proxy_location="Disabled", logging_config={"log_level": "ERROR"})
        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        if not private:
            cluster.callback(_withdraw, name)
            if (free := cluster.ray.available_resources().get("CPU", 0)) < settings.replicas:
                say(
                    f"Waiting for the cluster: each of {settings.replicas} replicas needs a CPU, and {free:g} are free."
                )
        # A private cluster has nothing else to do, and may have fewer cores than replicas.
        replicas = _replicas(settings, cpus=0, cache=name) if private else _replicas(settings, cpus=1)
        try:
            handle = serve.run(replicas, name=name, route_prefix=None)
        except RuntimeError as error:
            raise RecrayError(f"The replicas did not start: {str(error).strip().splitlines()[-1]}") from None
        yield handle


def _withdraw(name: str) -> None:
    """Leaves a shared cluster as it was."""
    from ray import serve

    serve.delete(name)
    if not serve.status().applications:
        serve.shutdown()


def _bound(host: str, port: int) -> socket.socket:
    """Takes the address before the slow start. Connections are refused until the server is ready."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise InputError(f"Can't listen on --host {host} --port {port}: {error}") from None
    return listener


def serve_here(settings: ServeSettings, host: str, port: int) -> None:
    """Serves by `settings` at `host` and `port` until the process is interrupted."""
    import uvicorn

    from recray.serving.http import create_app, token_for
    from recray.serving.opening import model_entry, newest_model

    token = token_for(host)
    newest_model(model_entry(settings.run))  # a missing or damaged model is refused before Ray starts
    with _bound(host, port) as listener, contextlib.suppress(KeyboardInterrupt):
        say(f"Starting {settings.replicas} replica(s) of {settings.run}.")
        with replicas_running(settings) as handle:
            config = uvicorn.Config(
                create_app(_backend(handle), lanes=settings.replicas, token=token),
                log_level="warning",
                access_log=False,
                timeout_keep_alive=KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=DRAIN_SECONDS,
            )
            listener.listen(config.backlog)
            address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
            say(f"Serving at {address}. The interface is described at {address}/docs")
            uvicorn.Server(config).run([listener])

"""The HTTP interface. It checks requests and batches them; the replicas behind it hold the model."""

import asyncio
import contextlib
import ipaddress
import json
import os
import secrets
import time
from typing import Any

import prometheus_client as prometheus
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recray import __version__
from recray.base.errors import InputError
from recray.serving import schemas
from recray.serving.batching import Backend, Batcher, Call, Replies, Unavailable

TOKEN_VARIABLE = "RECRAY_SERVE_TOKEN"
OPEN_PATHS = {"/health", "/docs", "/openapi.json"}  # these need no token
COUNTED_PATHS = {"/recommend", "/similar", "/together", "/audience", "/health", "/metrics"}
HEALTH_WAIT = 5.0  # seconds
LATENCY_BUCKETS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
PROBLEMS: dict[int | str, dict[str, Any]] = {status: {"model": schemas.Problem} for status in (401, 413, 422, 503)}


def token_for(host: str | None) -> str | None:
    """The token that callers must send. Unless `host` is a loopback address, there has to be one."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not token and not _is_loopback(host):
        where = f"--host: {host} is not a loopback address" if host is not None else "This server is on a cluster"
        raise InputError(f"{where}, so callers need a token. Put one in the environment variable {TOKEN_VARIABLE}.")
    return token or None


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _json(status: int, content: dict[str, Any], headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(content), status, headers, "application/json")


class Metrics:
    """What `/metrics` shows."""

    def __init__(self) -> None:
        self.registry = prometheus.CollectorRegistry()
        own: dict[str, Any] = {"namespace": "recray", "registry": self.registry}
        self.requests = prometheus.Counter("requests", "Requests answered.", ["path", "status"], **own)
        self.seconds = prometheus.Histogram(
            "request_seconds", "Time to answer.", ["path"], buckets=LATENCY_BUCKETS, **own
        )
        self.batch = prometheus.Summary("batch_requests", "Requests in a batch.", **own)
        self.waiting = prometheus.Gauge("waiting_requests", "Requests that wait for a replica.", **own)
        self.popular_only = prometheus.Counter("fallback_users", "Users with no known history.", **own)
        self.without_llm = prometheus.Counter("llm_skipped_users", "Users for whom the LLM failed or was late.", **own)
        self.model = prometheus.Info("model", "The model being served.", **own)
        self.refused = prometheus.Gauge("model_refused", "1 if a newer model could not be loaded.", **own)

    def observe(self, answered: Replies) -> None:
        """Takes note of what a replica `answered`."""
        if answered.replies:
            self.batch.observe(len(answered.replies))
        self.popular_only.inc(sum(reply.popular_only for reply in answered.replies))
        self.without_llm.inc(sum(reply.without_llm for reply in answered.replies))
        self.model.info({key: str(answered.model[key]) for key in ("version", "system")})
        self.refused.set(answered.problem is not None)


class Gate:
    """Middleware around `app` that asks for the `token`, bounds the body, and counts requests in `metrics`."""

    def __init__(self, app: ASGIApp, token: str | None, metrics: Metrics) -> None:
        self.app, self.token, self.metrics = app, token, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start, path = time.perf_counter(), scope["path"].removeprefix(scope.get("root_path", ""))
        label = path if path in COUNTED_PATHS else "other"

        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start":
                self.metrics.requests.labels(label, message["status"]).inc()
                self.metrics.seconds.labels(label).observe(time.perf_counter() - start)
            await send(message)

        if path not in OPEN_PATHS and not self._authorised(scope):
            detail = "Authorization: send this server's token, as `Authorization: Bearer TOKEN`."
            return await _json(401, {"detail": detail}, {"WWW-Authenticate": "Bearer"})(scope, receive, counting)
        body = await _read_body(receive)
        if body is None:
            detail = f"body: it may hold at most {schemas.MAX_BODY_BYTES:,} bytes."
            return await _json(413, {"detail": detail})(scope, receive, counting)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        # Every body is JSON, whatever the client calls it: `curl -d` says that it is a form.
        headers = [header for header in scope["headers"] if header[0] != b"content-type"]
        await self.app({**scope, "headers": [*headers, (b"content-type", b"application/json")]}, replay, counting)

    def _authorised(self, scope: Scope) -> bool:
        if self.token is None:
            return True
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and secrets.compare_digest(given.encode("latin-1"), self.token.encode())


async def _read_body(receive: Receive) -> bytes | None:
    """The request's body, or None as soon as it is too long."""
    body = bytearray()
    while True:
        message = await receive()
        body += message.get("body", b"")
        if len(body) > schemas.MAX_BODY_BYTES:
            return None
        if not message.get("more_body"):
            return bytes(body)


def _describe(error: RequestValidationError) -> str:
    """The first fault, after the name of its field."""
    fault = max(error.errors()[:3], key=lambda fault: len(fault["loc"]))  # of a union's forms, the nearest
    if fault["type"] == "json_invalid":
        return "body: it is not valid JSON."
    if fault["type"] == "value_error":  # from a validator of ours, which names the field itself
        return str(fault["ctx"]["error"])
    names = [str(part) for part in fault["loc"][1:] if "[" not in str(part)]  # pydantic also lists a union's types
    return f"{'.'.join(names) or 'body'}: {fault['msg']}."


def create_app(backend: Backend, *, lanes: int, token: str | None) -> FastAPI:
    """The FastAPI application.

    Args:
        backend: Has a replica answer a batch.
        lanes: How many batches may be under way: one for each replica.
        token: What callers must send as a bearer token, if anything.
    """
    metrics = Metrics()

    async def observed(calls: list[Call]) -> Replies:
        answered = await backend(calls)
        metrics.observe(answered)
        return answered

    batcher = Batcher(observed, lanes)
    metrics.waiting.set_function(lambda: len(batcher))
    app = FastAPI(title="recray", version=__version__, redoc_url=None)
    app.add_middleware(Gate, token=token, metrics=metrics)

    async def answer(method: str, body: schemas.Body) -> Response:
        reply = await batcher.submit(Call(method, body.model_dump(exclude_none=True), body.lists))
        return Response(reply.body, reply.status, media_type="application/json")

    async def ask_a_replica() -> Replies | None:
        with contextlib.suppress(Exception):
            return await asyncio.wait_for(observed([]), HEALTH_WAIT)
        return None

    @app.exception_handler(RequestValidationError)
    async def bad_request(_: Request, error: RequestValidationError) -> Response:
        return _json(422, {"detail": _describe(error)})

    @app.exception_handler(Unavailable)
    async def unavailable(_: Request, error: Unavailable) -> Response:
        return _json(503, {"detail": str(error)}, {"Retry-After": "1"})

    @app.post("/recommend", response_model=schemas.RecommendAnswer, responses=PROBLEMS)
    async def recommend(body: schemas.RecommendRequest) -> Response:
        """The best items for known users, for users with their latest events added, or for a basket."""
        return await answer("recommend", body)

    @app.post("/similar", response_model=schemas.SimilarAnswer, responses=PROBLEMS)
    async def similar(body: schemas.SimilarRequest) -> Response:
        """The items nearest to each given one."""
        return await answer("similar", body)

    @app.post("/together", response_model=schemas.TogetherAnswer, responses=PROBLEMS)
    async def together(body: schemas.TogetherRequest) -> Response:
        """The items that share baskets with each given one."""
        return await answer("together", body)

    @app.post("/audience", response_model=schemas.AudienceAnswer, responses=PROBLEMS)
    async def audience(body: schemas.AudienceRequest) -> Response:
        """The best users for each given item."""
        return await answer("audience", body)

    @app.get("/health", responses={503: {"model": schemas.Problem}})
    async def health() -> Response:
        """Whether a replica answers, with which model, and whether a newer model was refused."""
        if (answered := await ask_a_replica()) is None:
            raise Unavailable("No replica answers.")
        return _json(200, {"status": "ok", "model": answered.model, "newer_model_refused": bool(answered.problem)})

    @app.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        """Counts and latencies, for Prometheus."""
        await ask_a_replica()
        return Response(prometheus.generate_latest(metrics.registry), media_type=prometheus.CONTENT_TYPE_LATEST)

    return app

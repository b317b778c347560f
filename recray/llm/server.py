"""Running servers with an OpenAI-compatible API. vLLM's extensions are used only where it is vLLM that answers."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import httpx
import tenacity

from recray.base.errors import InputError
from recray.base.seeds import seed_for
from recray.llm.dialect import Body, Dialect, chat_reply, scoring_body, scoring_reply
from recray.llm.engine import Deliver, Unreachable
from recray.llm.messages import LETTERS, LIKELIHOOD, Failure, Reply, Request
from recray.llm.settings import LlmSettings

MAX_PAUSE = 60  # seconds, whatever a Retry-After header asks for
CONNECT_SECONDS, DESCRIBE_SECONDS = 10, 20
MAX_REMEMBERED = 100_000  # options whose tokens are kept
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError)  # what reading an unexpected body raises


@dataclass(frozen=True)
class Endpoint:
    """Where a model is served.

    Attributes:
        urls: One for each replica, up to and including /v1.
        settings: For the time-out, the retries and the concurrency.
        key: Sent with every request, and kept out of every message.
        patience: Seconds to wait for a server that refuses connections, because it is being restarted.
    """

    urls: list[str]
    settings: LlmSettings
    key: str | None = field(default=None, repr=False)
    patience: float = 0

    def client_options(self) -> dict[str, Any]:
        """For httpx."""
        local = all(urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1") for url in self.urls)
        return {
            "headers": {"Authorization": f"Bearer {self.key}"} if self.key else {},
            "timeout": httpx.Timeout(self.settings.timeout, connect=CONNECT_SECONDS),
            "trust_env": not (local or self.patience),  # a proxy can't reach these, and should not see them
        }

    def scrubbed(self, text: str) -> str:
        """The start of `text` on one line, without the key."""
        return " ".join((text.replace(self.key, "***") if self.key else text).split())[:300]

    def check_key(self, response: httpx.Response) -> None:
        """Raises if the `response` says that the key is wrong."""
        if response.status_code in (401, 403):
            raise InputError(f"{response.url} refused the key. Put it in the environment as {self.settings.key_env}.")

    def describe(self) -> dict[str, Any]:
        """The arguments of `Choice.served`: the model's name and context length, and what the server can do."""
        wanted, problem = self.settings.model, ""
        with httpx.Client(**self.client_options()) as client:
            for url in self.urls:
                try:
                    response = client.get(f"{url}/models", timeout=DESCRIBE_SECONDS)
                except httpx.HTTPError as error:
                    problem = f"{url}: {self.scrubbed(repr(error))}"
                    continue
                self.check_key(response)
                try:
                    served = {model["id"]: model for model in response.raise_for_status().json()["data"]}
                except (httpx.HTTPError, *_UNREADABLE):
                    served = {}
                vllm = any(model.get("owned_by") == "vllm" for model in served.values())
                if (wanted is None and len(served) != 1) or (wanted and vllm and wanted not in served):
                    raise InputError(f"Set llm.model to a model that {url} serves. It lists: {list(served)[:20]}")
                name = wanted or next(iter(served))
                context = served.get(name, {}).get("max_model_len")
                scores = vllm and self._can_score(client, url, name)
                return {"model": name, "context": context, "vllm": vllm, "scores": scores}
        raise Unreachable(f"No LLM server answers at llm.url. {problem}")

    def _can_score(self, client: httpx.Client, url: str, model: str) -> bool:
        """Tried on two words, since a gateway before vLLM may pass on the chat route only."""
        try:
            text = self.tokenise(model, prompt="Two words")
            response = client.post(f"{url}/completions", json=scoring_body(model, text, [text]))
            scoring_reply(response.raise_for_status().json(), text, [text])
        except (Unreachable, httpx.HTTPError, *_UNREADABLE):
            return False
        return True

    def tokenise(self, model: str, **content: Any) -> list[int]:
        """The tokens that `model` makes of the `content`, which is a `prompt` or `messages`. Only vLLM tells."""
        problem = ""
        for url in self.urls:
            try:
                response = httpx.post(_tokenise_url(url), json={"model": model, **content}, **self.client_options())
                return list(response.raise_for_status().json()["tokens"])
            except (httpx.HTTPError, *_UNREADABLE) as error:
                problem = self.scrubbed(repr(error))
        raise Unreachable(f"The LLM server can't count tokens: {problem}")


def _tokenise_url(url: str) -> str:
    return f"{url.removesuffix('/v1')}/tokenize"


class _Fault(Exception):
    def __init__(self, kind: str, detail: str) -> None:
        self.failure = Failure(kind, detail)


class _Passing(_Fault):
    """A fault that another try, after `pause` seconds at least, may not meet."""

    def __init__(self, kind: str, detail: str, pause: float = 0) -> None:
        super().__init__(kind, detail)
        self.pause = pause


class ServerEngine:
    """Answers requests through the servers of an `endpoint`, which serve `model` and may be `vllm`."""

    def __init__(self, endpoint: Endpoint, model: str, vllm: bool) -> None:
        self.endpoint, self.model, self.vllm = endpoint, model, vllm
        self.concurrency = endpoint.settings.concurrency * len(endpoint.urls)
        self._dialect = Dialect(model, vllm)
        self._flights = {url: asyncio.Semaphore(endpoint.settings.concurrency) for url in endpoint.urls}
        self._client = httpx.AsyncClient(limits=httpx.Limits(max_connections=None), **endpoint.client_options())
        self._option_tokens: dict[str, list[int]] = {"": []}
        self._letter_ids: list[int] | None = None if vllm else []
        self._lost: Unreachable | None = None

    async def _post(self, address: str, body: Body) -> httpx.Response:
        """A response that another try would not change. It may be a refusal."""
        try:
            response = await self._client.post(address, json=body)
        except (httpx.ConnectError, httpx.ConnectTimeout):
            raise
        except httpx.RequestError as error:
            kind = "timed out" if isinstance(error, httpx.TimeoutException) else "connection lost"
            raise _Passing(kind, self.endpoint.scrubbed(repr(error))) from None
        status = response.status_code
        if status in (408, 429) or status >= 500:
            pause = response.headers.get("retry-after", "")
            kind = "busy" if status == 429 else "server error"
            raise _Passing(kind, self._detail(response), float(pause) if pause.isdecimal() else 0)
        return response

    def _detail(self, response: httpx.Response) -> str:
        return f"HTTP {response.status_code}: {self.endpoint.scrubbed(response.text)}"

    @contextmanager
    def _content(self, response: httpx.Response) -> Iterator[Body]:
        """Yields the response's JSON. A body of another shape than its reader expects is the server's fault."""
        self.endpoint.check_key(response)
        if response.status_code != 200:
            raise _Fault("refused", self._detail(response))
        try:
            yield response.json()
        except _UNREADABLE:
            raise _Passing("server error", self._detail(response)) from None

    async def _tokens(self, url: str, text: str, starts: bool) -> list[int]:
        body = {"model": self.model, "prompt": text, "add_special_tokens": starts}
        with self._content(await self._post(_tokenise_url(url), body)) as content:
            return list(content["tokens"])

    def _letters(self) -> list[int]:
        if self._letter_ids is None:
            try:
                split = [self.endpoint.tokenise(self.model, prompt=one, add_special_tokens=False) for one in LETTERS]
                self._letter_ids = [tokens[-1] for tokens in split]
            except Unreachable:  # a gateway may pass on /v1 only
                self._letter_ids = []
        return self._letter_ids

    async def _score(self, url: str, request: Request) -> Reply:
        text, options = await self._tokens(url, request.prompt, starts=True), []
        for option in request.options:
            if (tokens := self._option_tokens.get(option)) is None:
                tokens = await self._tokens(url, option, starts=False)
                if len(self._option_tokens) < MAX_REMEMBERED:
                    self._option_tokens[option] = tokens
            options.append(tokens[: request.max_tokens])
        response = await self._post(f"{url}/completions", scoring_body(self.model, text, options))
        with self._content(response) as content:
            return scoring_reply(content, text, options)

    async def _chat(self, url: str, request: Request) -> Reply:
        """Sends the request again for as long as each response teaches something about the server."""
        while True:
            body = self._dialect.chat(request, self._letters()[: request.letters] if request.form == "token" else ())
            response = await self._post(f"{url}/chat/completions", body)
            if response.status_code in (400, 403, 422) and self._dialect.learn_from_refusal(body, response.text):
                continue
            with self._content(response) as content:
                if not self._dialect.learn_from_reply(body, content):
                    return chat_reply(content)

    async def _try_replicas(self, home: int, request: Request) -> Reply:
        """Tries the request's own replica, and the others only if that one is down."""
        send: Callable[[str, Request], Awaitable[Reply]] = self._score if request.form == LIKELIHOOD else self._chat
        urls, detail = self.endpoint.urls, ""
        for url in urls[home:] + urls[:home]:
            try:
                async with self._flights[url]:
                    if self._lost:
                        raise self._lost
                    return await send(url, request)
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                detail = f"{url}: {self.endpoint.scrubbed(repr(error))}"
        raise _Passing("unreachable", detail)

    def _retrying(self) -> tenacity.AsyncRetrying:
        started = time.monotonic()
        backoff = tenacity.wait_exponential(0.5, max=15) + tenacity.wait_random(0, 0.5)

        def fault(state: tenacity.RetryCallState) -> Any:
            return state.outcome and state.outcome.exception()

        def give_up(state: tenacity.RetryCallState) -> bool:
            patient = time.monotonic() - started < self.endpoint.patience
            restarting = patient and fault(state).failure.kind == "unreachable"
            return state.attempt_number > self.endpoint.settings.retries and not restarting

        return tenacity.AsyncRetrying(
            stop=give_up,
            wait=lambda state: max(backoff(state), min(fault(state).pause, MAX_PAUSE)),
            retry=tenacity.retry_if_exception_type(_Passing),
            reraise=True,
        )

    async def _answer(self, home: int, request: Request, deliver: Deliver) -> None:
        try:
            answer: Reply | Failure = await self._retrying()(self._try_replicas, home, request)
        except _Fault as fault:
            answer = fault.failure
            if answer.kind == "unreachable":
                self._lost = Unreachable(f"The LLM server stopped answering ({answer.detail}). Run again to resume.")
                raise self._lost from None
        await deliver(request, answer)

    async def ask(self, name: str, requests: list[Request], deliver: Deliver) -> None:
        """See `Engine.ask`."""
        home = seed_for(name) % len(self.endpoint.urls)
        await asyncio.gather(*(self._answer(home, request, deliver) for request in requests))

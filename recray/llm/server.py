"""Running servers with an OpenAI-compatible API. vLLM's extensions are used only where it is vLLM that answers."""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import httpx
import tenacity

from recray.base.errors import InputError
from recray.base.seeds import seed_for
from recray.llm.engine import Deliver, Unreachable
from recray.llm.grammar import ballot_grammar
from recray.llm.messages import LETTERS, Failure, Reply, Request
from recray.llm.settings import LlmSettings

TOP_LOGPROBS = 20  # the most that the API allows
MAX_PAUSE = 60


@dataclass(frozen=True)
class Endpoint:
    urls: list[str]
    settings: LlmSettings
    key: str | None = field(default=None, repr=False)
    patience: float = 0  # seconds to wait for a server that refuses connections, because it is being restarted

    def client_options(self) -> dict[str, Any]:
        local = all(urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1") for url in self.urls)
        return {
            "headers": {"Authorization": f"Bearer {self.key}"} if self.key else {},
            "timeout": httpx.Timeout(self.settings.timeout, connect=10),
            "trust_env": not (local or self.patience),  # a proxy can't reach these, and should not see them
        }

    def scrubbed(self, text: str) -> str:
        return " ".join((text.replace(self.key, "***") if self.key else text).split())[:300]

    def check_key(self, response: httpx.Response) -> None:
        if response.status_code in (401, 403):
            raise InputError(f"{response.url} refused the key. Put it in the environment as {self.settings.key_env}.")

    def describe(self) -> dict[str, Any]:
        """The model's name, its context length, and whether the server is vLLM."""
        wanted, problem = self.settings.model, ""
        with httpx.Client(**self.client_options()) as client:
            for url in self.urls:
                try:
                    response = client.get(f"{url}/models", timeout=20)
                except httpx.HTTPError as error:
                    problem = f"{url}: {self.scrubbed(repr(error))}"
                    continue
                self.check_key(response)
                try:
                    served = {model["id"]: model for model in response.raise_for_status().json()["data"]}
                except (httpx.HTTPError, ValueError, LookupError, TypeError):
                    served = {}
                vllm = any(model.get("owned_by") == "vllm" for model in served.values())
                if (wanted is None and len(served) != 1) or (wanted and vllm and wanted not in served):
                    raise InputError(f"Set llm.model to a model that {url} serves. It lists: {list(served)[:20]}")
                name = wanted or next(iter(served))
                return {"model": name, "context": served.get(name, {}).get("max_model_len"), "vllm": vllm}
        raise Unreachable(f"No LLM server answers at llm.url. {problem}")

    def tokenise(self, model: str, **content: Any) -> list[int]:
        problem = ""
        for url in self.urls:
            try:
                address, body = f"{url.removesuffix('/v1')}/tokenize", {"model": model, **content}
                return list(httpx.post(address, json=body, **self.client_options()).raise_for_status().json()["tokens"])
            except (httpx.HTTPError, ValueError, LookupError) as error:
                problem = self.scrubbed(repr(error))
        raise Unreachable(f"The LLM server can't count tokens: {problem}")


class _Passing(Exception):
    """A fault that another try may not meet."""

    def __init__(self, kind: str, detail: str, pause: float = 0) -> None:
        self.failure, self.pause = Failure(kind, detail), pause


def _reply(body: Any) -> Reply:
    choice, usage = body["choices"][0], body.get("usage") or {}
    tokens = (choice.get("logprobs") or {}).get("content")
    options = [tokens[0], *(tokens[0].get("top_logprobs") or [])] if tokens else []
    return Reply(
        str(choice["message"].get("content") or "").encode(errors="replace").decode(),
        {str(option["token"]): float(option["logprob"]) for option in options} or None,
        choice.get("finish_reason") == "length",
        int(usage.get("prompt_tokens") or 0),
        int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0),
        int(usage.get("completion_tokens") or 0),
    )


class ServerEngine:
    def __init__(self, endpoint: Endpoint, model: str, vllm: bool) -> None:
        self.endpoint, self.model, self.vllm = endpoint, model, vllm
        self.concurrency = endpoint.settings.concurrency * len(endpoint.urls)
        self._flights = {url: asyncio.Semaphore(endpoint.settings.concurrency) for url in endpoint.urls}
        self._client = httpx.AsyncClient(limits=httpx.Limits(max_connections=None), **endpoint.client_options())
        self._letter_ids: list[int] | None = None
        self._lost: Unreachable | None = None

    def _letters(self) -> list[int]:
        if self._letter_ids is None:
            try:
                split = [
                    self.endpoint.tokenise(self.model, prompt=letter, add_special_tokens=False) for letter in LETTERS
                ]
                self._letter_ids = [tokens[-1] for tokens in split]
            except Unreachable:  # a gateway may pass on /v1 only
                self._letter_ids = []
        return self._letter_ids

    def _body(self, request: Request) -> dict[str, Any]:
        body = {"model": self.model, "messages": request.messages, "max_tokens": request.max_tokens}
        # A seeded request kills vLLM's CPU engine if its prompt is prefilled in chunks, and no API names the device.
        body |= {"temperature": request.temperature} | ({} if self.vllm else {"seed": request.seed})
        if request.form == "token":
            body |= {"logprobs": True, "top_logprobs": TOP_LOGPROBS}
            if self.vllm and (letters := self._letters()[: request.letters]):
                body |= {"logprob_token_ids": letters, "allowed_token_ids": letters}
        elif self.vllm and request.letters:
            body["structured_outputs"] = {"grammar": ballot_grammar(request.form, request.letters)}
        return body

    async def _post(self, home: int, request: Request) -> Reply | Failure:
        """Tries the request's own replica, and the others only if that one is down."""
        urls, scrubbed, detail = self.endpoint.urls, self.endpoint.scrubbed, ""
        for url in urls[home:] + urls[:home]:
            try:
                async with self._flights[url]:
                    if self._lost:
                        raise self._lost
                    response = await self._client.post(f"{url}/chat/completions", json=self._body(request))
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                detail = f"{url}: {scrubbed(repr(error))}"
                continue
            except httpx.RequestError as error:
                kind = "timed out" if isinstance(error, httpx.TimeoutException) else "connection lost"
                raise _Passing(kind, scrubbed(repr(error))) from None
            self.endpoint.check_key(response)
            status, detail = response.status_code, f"HTTP {response.status_code}: {scrubbed(response.text)}"
            if status in (408, 429) or status >= 500:
                pause = response.headers.get("retry-after", "")
                raise _Passing(
                    "busy" if status == 429 else "server error", detail, float(pause) if pause.isdecimal() else 0
                )
            if status != 200:
                return Failure("refused", detail)
            try:
                return _reply(response.json())
            except (ValueError, LookupError, TypeError, AttributeError):
                raise _Passing("server error", detail) from None
        raise _Passing("unreachable", detail)

    async def _answer(self, home: int, request: Request, deliver: Deliver) -> None:
        started, backoff = time.monotonic(), tenacity.wait_exponential(0.5, max=15) + tenacity.wait_random(0, 0.5)

        def fault(state: tenacity.RetryCallState) -> Any:
            return state.outcome and state.outcome.exception()

        def give_up(state: tenacity.RetryCallState) -> bool:
            restarting = (
                fault(state).failure.kind == "unreachable" and time.monotonic() - started < self.endpoint.patience
            )
            return state.attempt_number > self.endpoint.settings.retries and not restarting

        retrying = tenacity.AsyncRetrying(
            stop=give_up,
            wait=lambda state: max(backoff(state), min(fault(state).pause, MAX_PAUSE)),
            retry=tenacity.retry_if_exception_type(_Passing),
            reraise=True,
        )
        try:
            answer: Reply | Failure = await retrying(self._post, home, request)
        except _Passing as passing:
            answer = passing.failure
            if answer.kind == "unreachable":
                self._lost = Unreachable(f"The LLM server stopped answering ({answer.detail}). Run again to resume.")
                raise self._lost from None
        await deliver(request, answer)

    async def ask(self, name: str, requests: list[Request], deliver: Deliver) -> None:
        home = seed_for(name) % len(self.endpoint.urls)
        await asyncio.gather(*(self._answer(home, request, deliver) for request in requests))

"""Which engine and model a run uses, and what that model can take in."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from recray.base.errors import InputError
from recray.llm.engine import Engine, Unreachable
from recray.llm.replica import vllm_command
from recray.llm.server import Endpoint, ServerEngine
from recray.llm.settings import LlmSettings

DEFAULT_CONTEXT = 4096
BYTES_PER_TOKEN = 2.5  # a cautious figure, for estimates and for servers that can't count
CHAT_TOKENS = 64  # what a chat template adds, at most
QWEN_SIZES = ((76, "32B"), (38, "14B"), (21, "7B"), (10, "3B"), (6, "1.5B"), (0, "0.5B"))  # by GiB of GPU memory


@dataclass(frozen=True)
class Hardware:
    cpus: float
    gpus: int = 0
    gpu_memory: float = 0  # GiB of each


def pick(settings: LlmSettings, hardware: Hardware) -> tuple[str, str]:
    """The engine and model for a run that names no server."""
    engine: str = settings.engine
    if engine == "auto":
        engine = "vllm" if hardware.gpus and vllm_command(settings) else "embedded"
    memory = hardware.gpu_memory * (settings.tensor_parallel if engine == "vllm" else 1)
    size = next(size for least, size in QWEN_SIZES if memory >= least)
    return engine, settings.model or f"Qwen/Qwen2.5-{size}-Instruct"


def endpoint_of(settings: LlmSettings) -> Endpoint:
    key = os.environ.get(settings.key_env, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"The key in {settings.key_env} holds characters that no HTTP header can.")
    return Endpoint(settings.url, settings, key or None)


@dataclass(frozen=True)
class Choice:
    settings: LlmSettings
    engine: str
    model: str
    context: int
    vllm: bool

    @staticmethod
    def local(settings: LlmSettings, engine: str, model: str) -> Choice:
        from recray.llm.embedded import context_length

        context = min(context_length(model), settings.context or DEFAULT_CONTEXT)
        return Choice(settings, engine, model, context, engine == "vllm")

    @staticmethod
    def served(settings: LlmSettings, model: str, context: int | None, vllm: bool) -> Choice:
        return Choice(settings, "server", model, min(context or 10**9, settings.context or DEFAULT_CONTEXT), vllm)

    def fits(self, prompt: str, reply_tokens: int) -> bool:
        room, size = self.context - reply_tokens, len(prompt.encode())
        if size + CHAT_TOKENS <= room:  # a token is at least a byte, so most prompts need no counting
            return True
        messages = [{"role": "user", "content": prompt}]
        if self.engine != "server":
            from recray.llm.embedded import prompt_tokens

            return len(prompt_tokens(self.model, messages)) <= room
        try:
            if self.vllm:
                return len(endpoint_of(self.settings).tokenise(self.model, messages=messages)) <= room
        except Unreachable:  # a gateway may pass on /v1 only
            pass
        return size / BYTES_PER_TOKEN + CHAT_TOKENS <= room

    def open(self, hosted: Endpoint | None = None, device: str = "cpu") -> Engine:
        """`device` is for the embedded engine. It may be a GPU only if the caller has booked one."""
        if self.engine == "embedded":
            from recray.llm.embedded import EmbeddedEngine

            return EmbeddedEngine(self.model, device)
        return ServerEngine(hosted or endpoint_of(self.settings), self.model, self.vllm)

    def tokens_per_second(self, hardware: Hardware) -> float:
        """A rough rate for prompt tokens, from the size in the model's name and the arithmetic at hand."""
        size = re.search(r"(\d+(?:\.\d+)?)([BM])\b", self.model, re.IGNORECASE)
        weights = float(size[1]) * (1e9 if size[2] in "bB" else 1e6) if size else 7e9
        gpus = len(self.settings.url) if self.engine == "server" else hardware.gpus
        return (gpus * 1e14 or hardware.cpus * 7e10) / (2 * weights)

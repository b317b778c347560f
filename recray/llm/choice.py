"""Which engine and model a run uses, and what that model can take in."""

from __future__ import annotations

import contextlib
import os
import re
from dataclasses import dataclass

from recray.base.errors import InputError
from recray.llm import hub, pretrained
from recray.llm.engine import Engine, Unreachable
from recray.llm.replica import vllm_command
from recray.llm.server import Endpoint, ServerEngine
from recray.llm.settings import LlmSettings

DEFAULT_CONTEXT = 4096
BYTES_PER_TOKEN = 2.5  # a cautious figure, for estimates and for servers that can't count
CHAT_TOKENS = 64  # what a chat template adds, at most
# By GiB of GPU memory. 3B and 72B are left out, since they alone are not under Apache 2.0.
QWEN_SIZES = ((76, "32B"), (38, "14B"), (21, "7B"), (6, "1.5B"), (0, "0.5B"))
GPU_FLOPS, CORE_FLOPS = 1e14, 7e10  # useful operations a second, for estimates
BFLOAT16_SPEEDUP = 2.5  # on a CPU that has it
UNKNOWN_WEIGHTS = 7e9  # of a model whose name does not give its size


@dataclass(frozen=True)
class Hardware:
    """What a cluster has for the LLM.

    Attributes:
        cpus: Cores in all.
        gpus: GPUs in all.
        gpu_memory: GiB of each GPU.
        vllm: Whether the nodes with GPUs have vLLM. None looks on this machine.
    """

    cpus: float
    gpus: int = 0
    gpu_memory: float = 0
    vllm: bool | None = None


def pick(settings: LlmSettings, hardware: Hardware) -> tuple[str, str]:
    """The engine and model for a run whose `settings` name no server, on this `hardware`."""
    engine: str = settings.engine
    if engine == "auto":
        has_vllm = vllm_command(settings) if hardware.vllm is None else hardware.vllm or settings.command
        engine = "vllm" if hardware.gpus and has_vllm else "embedded"
    memory = hardware.gpu_memory * (settings.tensor_parallel if engine == "vllm" else 1)
    size = next(size for least, size in QWEN_SIZES if memory >= least)
    return engine, settings.model or f"Qwen/Qwen2.5-{size}-Instruct"


def endpoint_of(settings: LlmSettings) -> Endpoint:
    """The servers that the `settings` name, with the key from the environment."""
    key = os.environ.get(settings.key_env, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"The key in {settings.key_env} holds characters that no HTTP header can.")
    return Endpoint(settings.url, settings, key or None)


@dataclass(frozen=True)
class Choice:
    """A run's LLM, before it is opened. It is small, and can be sent to a worker.

    Attributes:
        settings: As the user gave them.
        engine: "embedded", "vllm" or "server".
        model: Its name.
        context: The most tokens of a prompt and its reply.
        vllm: Whether vLLM answers, hosted or not.
        scores: Whether it can give the likelihood of a text.
    """

    settings: LlmSettings
    engine: str
    model: str
    context: int
    vllm: bool
    scores: bool = True

    @staticmethod
    def local(settings: LlmSettings, engine: str, model: str) -> Choice:
        """A `model` that recray runs itself, on `engine`."""
        context = min(pretrained.context_length(model), settings.context or DEFAULT_CONTEXT)
        if engine == "embedded":  # so that a fault shows before any training
            pretrained.tokeniser(model)
        return Choice(settings, engine, model, context, vllm=engine == "vllm")

    @staticmethod
    def served(settings: LlmSettings, model: str, context: int | None, vllm: bool, scores: bool = False) -> Choice:
        """A model behind `settings.url`, from what `Endpoint.describe` found."""
        limit = settings.context or DEFAULT_CONTEXT
        return Choice(settings, "server", model, min(context or limit, limit), vllm, scores)

    def download(self) -> None:
        """Fetches the weights to this machine, with progress. An engine that finds them missing does so unseen."""
        if self.engine == "embedded":
            hub.download_weights(self.model, pretrained.SETTING)
        # With a command or options of the user's, vLLM may keep its weights elsewhere or in another format.
        elif self.engine == "vllm" and not (self.settings.command or self.settings.arguments):
            with contextlib.suppress(InputError):  # vLLM tries for itself, and says what is wrong
                hub.download_weights(self.model, pretrained.SETTING)

    def fits(self, prompt: str, reply_tokens: int) -> bool:
        """Whether the context holds `prompt` and a reply of `reply_tokens`."""
        room, size = self.context - reply_tokens, len(prompt.encode())
        if size + CHAT_TOKENS <= room:  # a token is at least a byte, so most prompts need no counting
            return True
        messages = [{"role": "user", "content": prompt}]
        if self.engine != "server":
            return len(pretrained.prompt_tokens(self.model, messages)) <= room
        try:
            if self.vllm:
                return len(endpoint_of(self.settings).tokenise(self.model, messages=messages)) <= room
        except Unreachable:  # a gateway may pass on /v1 only
            pass
        return size / BYTES_PER_TOKEN + CHAT_TOKENS <= room

    def open(self, hosted: Endpoint | None = None, device: str = "cpu") -> Engine:
        """The engine, ready to be asked.

        Args:
            hosted: The replicas that recray has started, for the `vllm` engine.
            device: For the embedded engine. It may be a GPU only if the caller has booked one.
        """
        if self.engine == "embedded":
            from recray.llm.embedded import EmbeddedEngine

            return EmbeddedEngine(self.model, device)
        return ServerEngine(hosted or endpoint_of(self.settings), self.model, self.vllm)

    def tokens_per_second(self, hardware: Hardware) -> float:
        """A rough rate for prompt tokens, from the size in the model's name and the arithmetic of the `hardware`."""
        size = re.search(r"(\d+(?:\.\d+)?)([BM])\b", self.model, re.IGNORECASE)
        weights = float(size[1]) * (1e9 if size[2] in "bB" else 1e6) if size else UNKNOWN_WEIGHTS
        gpus = len(self.settings.url) if self.engine == "server" else hardware.gpus
        if gpus:
            return gpus * GPU_FLOPS / (2 * weights)
        speedup = BFLOAT16_SPEEDUP if pretrained.cpu_has_bfloat16() else 1
        return max(hardware.cpus, 1) * CORE_FLOPS * speedup / (2 * weights)

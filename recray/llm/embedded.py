"""An LLM in this process, on transformers, with constrained decoding.

A wave of requests is packed into one sequence: the shared prefix once, then each request's own tokens,
masked from one another. So the prefix is neither computed nor copied twice, and nothing is padded.
"""

from __future__ import annotations

import functools
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from recray.base.errors import InputError
from recray.llm import hub
from recray.llm.engine import Deliver
from recray.llm.messages import LETTERS, MARKER, REASON_LENGTH, Failure, Reply, Request

SHARED = -1
PACK = 512  # tokens of a prefill pass on a CPU: beyond that, attention over masked pairs costs more than batching saves
WAVE = 16  # requests decoded together


def _load(kind: str, model: str, **options: Any) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return hub.load(getattr(transformers, kind).from_pretrained, model, "llm.model", **options)


@functools.cache
def context_length(model: str) -> int:
    return int(_load("AutoConfig", model).max_position_embeddings)


@functools.cache
def _tokeniser(model: str) -> Any:
    tokeniser = _load("AutoTokenizer", model)
    if not tokeniser.chat_template:
        raise InputError(f"llm.model: {model} has no chat template. Name an instruction-tuned model.")
    return tokeniser


def prompt_tokens(model: str, messages: list[dict[str, str]]) -> list[int]:
    text = _tokeniser(model).apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    return list(_tokeniser(model).encode(text, add_special_tokens=False))


def _common(first: list[int], second: list[int]) -> int:
    return next(
        (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), min(len(first), len(second))
    )


@dataclass
class _Writer:
    """One reply in the making: free text if the form has any, then each letter once."""

    request: Request
    length: int  # of the prompt and what has been fed since
    left: list[int]
    free: bool
    rng: np.random.Generator
    written: list[int] = field(default_factory=list)
    done: bool = False

    def pick(self, logits: np.ndarray) -> int:
        noise = self.request.temperature * self.rng.gumbel(size=len(logits)) if self.request.temperature else 0
        return int(np.argmax(logits + noise))


class EmbeddedEngine:
    concurrency = 1  # one group at a time keeps its prefix in the cache

    def __init__(self, model: str, device: str = "cpu") -> None:
        import transformers

        self.name, self.tokeniser, self.device = model, _tokeniser(model), torch.device(device)
        dtype = torch.float32 if self.device.type == "cpu" else "auto"
        self.model = _load("AutoModelForCausalLM", model, dtype=dtype).to(self.device).eval()
        self.letters = [self._encode(letter)[-1] for letter in LETTERS]
        self.spaced = [self._encode(" " + letter)[-1] for letter in LETTERS]
        self.stops = {self.tokeniser.eos_token_id, *np.atleast_1d(self.model.generation_config.eos_token_id).tolist()}
        self.cache = transformers.DynamicCache()
        self.prefix: list[int] = []
        self.owners: list[int] = []  # of each cached position: SHARED, or a request's number

    def _encode(self, text: str) -> list[int]:
        return list(self.tokeniser.encode(text, add_special_tokens=False))

    def _keep(self, length: int) -> None:
        if length < len(self.owners):
            self.cache.crop(length - len(self.owners))
            del self.owners[length:]

    def _feed(self, runs: list[tuple[int, int, list[int]]]) -> np.ndarray:
        """Appends runs of (owner, first position, tokens), and gives the logits after each."""
        start = len(self.owners)
        self.owners += [owner for owner, _, tokens in runs for _ in tokens]
        owners, places = (
            torch.tensor(self.owners, device=self.device),
            torch.arange(len(self.owners), device=self.device),
        )
        visible = ((owners == SHARED) | (owners == owners[start:, None])) & (places <= places[start:, None])
        tokens = torch.tensor([[token for _, _, run in runs for token in run]], device=self.device)
        positions = [first + step for _, first, run in runs for step in range(len(run))]
        output = self.model(
            tokens,
            attention_mask=torch.where(visible, 0, -torch.inf).to(self.model.dtype)[None, None],
            position_ids=torch.tensor([positions], device=self.device),
            past_key_values=self.cache,
            logits_to_keep=torch.tensor(np.cumsum([len(run) for _, _, run in runs]) - 1, device=self.device),
        )
        return np.asarray(output.logits[0].float().log_softmax(1).cpu())

    def _prefill(self, prompts: list[list[int]], keep: bool) -> tuple[list[np.ndarray], int]:
        """The log-probabilities after each prompt, and how many tokens of the first were already cached."""
        shared = min(min(_common(prompts[0], prompt), len(prompt) - 1) for prompt in prompts)
        reused = min(_common(self.prefix, prompts[0]), shared)
        shared = reused if len(prompts) == 1 and reused > shared / 2 else shared
        self._keep(reused)
        if shared > reused:
            self._feed([(SHARED, reused, prompts[0][reused:shared])])
        self.prefix = prompts[0][:shared]
        runs, results = [(owner, shared, prompt[shared:]) for owner, prompt in enumerate(prompts)], []
        step = max(PACK // max(len(run) for _, _, run in runs), 1) if self.device.type == "cpu" else len(runs)
        for first in range(0, len(runs), step):
            results += list(self._feed(runs[first : first + step]))
            if not keep:
                self._keep(shared)
        return results, reused

    def _next(self, writer: _Writer, logprobs: np.ndarray) -> list[int]:
        if not writer.free:
            options = self.spaced if writer.written else self.letters
            tokens = [options[writer.left.pop(writer.pick(logprobs[[options[at] for at in writer.left]]))]]
            writer.done = len(writer.left) <= 1
            return tokens + [self.spaced[at] for at in writer.left if writer.done]
        token = writer.pick(logprobs)
        if not writer.left:
            writer.done = token in self.stops or len(writer.written) + 1 >= writer.request.max_tokens
            return [token]
        text = self.tokeniser.decode([*writer.written, token])
        if token in self.stops or "\n" in text.lstrip() or max(len(text), len(writer.written)) >= REASON_LENGTH:
            writer.free = False
            return self._encode(f"\n{MARKER}")
        return [token]

    @torch.inference_mode()
    def _wave(self, requests: list[Request], prompts: list[list[int]]) -> list[Reply]:
        results, reused = self._prefill(prompts, keep=any(request.form != "token" for request in requests))
        writers = {
            at: _Writer(r, len(prompts[at]), list(range(r.letters)), r.form != "order", np.random.default_rng(r.seed))
            for at, r in enumerate(requests)
            if r.form != "token"
        }
        pending = {at: results[at] for at in writers}
        while pending:
            runs = []
            for at, logprobs in pending.items():
                writer = writers[at]
                tokens = self._next(writer, logprobs)
                writer.written += tokens
                if not writer.done:
                    runs.append((at, writer.length, tokens))
                    writer.length += len(tokens)
            pending = dict(zip([at for at, _, _ in runs], self._feed(runs), strict=True)) if runs else {}
        replies = []
        for at, (request, prompt) in enumerate(zip(requests, prompts, strict=True)):
            counts = len(prompt), len(self.prefix) if at else reused
            if at in writers:
                written = writers[at].written
                text = self.tokeniser.decode(written, skip_special_tokens=True)
                replies.append(
                    Reply(text, None, request.form == "text" and written[-1] not in self.stops, *counts, len(written))
                )
            else:
                chances = dict(zip(LETTERS, results[at][self.letters[: request.letters]].tolist(), strict=False))
                replies.append(Reply(max(chances, key=chances.__getitem__), chances, False, *counts, 1))
        return replies

    async def ask(self, name: str, requests: list[Request], deliver: Deliver) -> None:
        fitting = []
        for request in requests:
            prompt = prompt_tokens(self.name, request.messages)
            if len(prompt) + request.max_tokens > context_length(self.name):
                await deliver(request, Failure("refused", f"{len(prompt):,} tokens do not fit the model's context"))
            else:
                fitting.append((request, prompt))
        for first in range(0, len(fitting), WAVE):
            wave, prompts = map(list, zip(*fitting[first : first + WAVE], strict=True))
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                replies = self._wave(wave, prompts)
            for request, reply in zip(wave, replies, strict=True):
                await deliver(request, reply)

"""An LLM in this process, on transformers, with constrained decoding.

A wave of requests is packed into one sequence: the shared prefix once, then each request's own tokens,
masked from one another. So the prefix is neither computed nor copied twice, and nothing is padded.
"""

from __future__ import annotations

import asyncio
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from recray.llm import pretrained
from recray.llm.engine import Deliver
from recray.llm.likelihood import Tree, likelihoods
from recray.llm.messages import LETTERS, LIKELIHOOD, MARKER, REASON_LENGTH, Answers, Failure, Reply, Request

SHARED = -1
PACK = 512  # tokens of a prefill pass on a CPU: beyond that, attention over masked pairs costs more than batching saves
WAVE = 16  # requests decoded together
WAVE_TOKENS = 4096  # of a wave's prompts, beyond their shared prefix


def _common(first: list[int], second: list[int]) -> int:
    """The length of their shared prefix."""
    differing = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differing, min(len(first), len(second)))


class _Prompt(NamedTuple):
    request: Request
    tokens: list[int]


class _Run(NamedTuple):
    """Tokens to append to the packed sequence."""

    owner: int  # SHARED, or a request's number in its wave
    position: int  # of the first token, within its own request
    tokens: list[int]


def _waves(prompts: list[_Prompt]) -> Iterator[list[_Prompt]]:
    wave: list[_Prompt] = []
    size = 0
    for prompt in prompts:
        size += len(prompt.tokens) - _common(wave[0].tokens, prompt.tokens) if wave else 0
        if len(wave) == WAVE or size > WAVE_TOKENS:
            yield wave
            wave, size = [], 0
        wave.append(prompt)
    if wave:
        yield wave


@dataclass
class _Writer:
    """One reply in the making: free text if the form has any, then each letter once."""

    request: Request
    length: int  # of the prompt and what has been fed since
    left: list[int]  # the letters that are still to be written
    free: bool
    rng: np.random.Generator
    written: list[int] = field(default_factory=list)
    done: bool = False

    @staticmethod
    def of(prompt: _Prompt) -> _Writer:
        request = prompt.request
        rng = np.random.default_rng(request.seed)
        return _Writer(request, len(prompt.tokens), list(range(request.letters)), request.form != "order", rng)

    def pick(self, logits: np.ndarray) -> int:
        noise = self.request.temperature * self.rng.gumbel(size=len(logits)) if self.request.temperature else 0
        return int(np.argmax(logits + noise))


class EmbeddedEngine:
    """Answers requests with a model in this process.

    Args:
        model: Its name on the hub, or a folder.
        device: Where it runs.
        dtype: Of its weights. By default the model's own on a GPU, and the faster one on a CPU.
    """

    concurrency = 1  # one group at a time keeps its prefix in the cache

    def __init__(self, model: str, device: str = "cpu", dtype: torch.dtype | None = None) -> None:
        import transformers

        self.name, self.tokeniser, self.device = model, pretrained.tokeniser(model), torch.device(device)
        on_cpu = torch.bfloat16 if pretrained.cpu_has_bfloat16() else torch.float32
        default = on_cpu if self.device.type == "cpu" else "auto"
        self.model = pretrained.language_model(model, dtype or default).to(self.device)
        self.letters = [self._encode(letter)[-1] for letter in LETTERS]
        self.spaced = [self._encode(" " + letter)[-1] for letter in LETTERS]
        self.stops = {self.tokeniser.eos_token_id, *np.atleast_1d(self.model.generation_config.eos_token_id).tolist()}
        self.cache = transformers.DynamicCache()
        self.prefix: list[int] = []
        self.owners: list[int] = []  # of each cached position
        self._to_score: list[tuple[Request, Answers]] = []  # each with the place for its answer

    def _encode(self, text: str) -> list[int]:
        return list(self.tokeniser.encode(text, add_special_tokens=False))

    def _keep(self, length: int) -> None:
        if length < len(self.owners):
            self.cache.crop(length - len(self.owners))
            del self.owners[length:]

    def _feed(self, runs: list[_Run]) -> np.ndarray:
        """Appends the runs, and gives the log-probabilities of the token after each."""
        start = len(self.owners)
        self.owners += [run.owner for run in runs for _ in run.tokens]
        owners = torch.tensor(self.owners, device=self.device)
        places = torch.arange(len(self.owners), device=self.device)
        visible = ((owners == SHARED) | (owners == owners[start:, None])) & (places <= places[start:, None])
        tokens = [token for run in runs for token in run.tokens]
        positions = [run.position + step for run in runs for step in range(len(run.tokens))]
        ends = np.cumsum([len(run.tokens) for run in runs]) - 1
        output = self.model(
            torch.tensor([tokens], device=self.device),
            attention_mask=torch.where(visible, 0, -torch.inf).to(self.model.dtype)[None, None],
            position_ids=torch.tensor([positions], device=self.device),
            past_key_values=self.cache,
            logits_to_keep=torch.tensor(ends, device=self.device),
        )
        return np.asarray(output.logits[0].float().log_softmax(1).cpu())

    def _prefill(self, prompts: list[list[int]], keep: bool) -> tuple[list[np.ndarray], int]:
        """The log-probabilities after each prompt, and how many tokens of the first were already cached."""
        shared = min(min(_common(prompts[0], prompt), len(prompt) - 1) for prompt in prompts)
        reused = min(_common(self.prefix, prompts[0]), shared)
        if len(prompts) == 1 and reused > shared / 2:  # a later vote: the earlier ones showed where the prefix ends
            shared = reused
        self._keep(reused)
        if shared > reused:
            self._feed([_Run(SHARED, reused, prompts[0][reused:shared])])
        self.prefix = prompts[0][:shared]
        runs = [_Run(owner, shared, prompt[shared:]) for owner, prompt in enumerate(prompts)]
        longest = max(len(run.tokens) for run in runs)
        step = max(PACK // longest, 1) if self.device.type == "cpu" else len(runs)
        results = []
        for first in range(0, len(runs), step):
            results += list(self._feed(runs[first : first + step]))
            if not keep:
                self._keep(shared)
        return results, reused

    def _next(self, writer: _Writer, logprobs: np.ndarray) -> list[int]:
        """The tokens that the writer adds in this step."""
        if not writer.free:
            spellings = self.spaced if writer.written else self.letters
            chosen = writer.left.pop(writer.pick(logprobs[[spellings[at] for at in writer.left]]))
            writer.done = len(writer.left) <= 1
            return [spellings[chosen]] + [self.spaced[at] for at in writer.left if writer.done]
        token = writer.pick(logprobs)
        if not writer.left:
            writer.done = token in self.stops or len(writer.written) + 1 >= writer.request.max_tokens
            return [token]
        text = self.tokeniser.decode([*writer.written, token])
        if token in self.stops or "\n" in text.lstrip() or max(len(text), len(writer.written)) >= REASON_LENGTH:
            writer.free = False
            return self._encode(f"\n{MARKER}")
        return [token]

    def _decode(self, writers: dict[int, _Writer], pending: dict[int, np.ndarray]) -> None:
        """Lets the writers finish, from the log-probabilities after each one's prompt."""
        while pending:
            runs = []
            for at, logprobs in pending.items():
                writer = writers[at]
                tokens = self._next(writer, logprobs)
                writer.written += tokens
                if not writer.done:
                    runs.append(_Run(at, writer.length, tokens))
                    writer.length += len(tokens)
            pending = dict(zip([run.owner for run in runs], self._feed(runs), strict=True)) if runs else {}

    @torch.inference_mode()
    def _wave(self, wave: list[_Prompt]) -> list[Reply]:
        writers = {at: _Writer.of(prompt) for at, prompt in enumerate(wave) if prompt.request.form != "token"}
        results, reused = self._prefill([prompt.tokens for prompt in wave], keep=bool(writers))
        self._decode(writers, {at: results[at] for at in writers})
        replies = []
        for at, (request, tokens) in enumerate(wave):
            read, cached = len(tokens), len(self.prefix) if at else reused
            if at in writers:
                written = writers[at].written
                text = self.tokeniser.decode(written, skip_special_tokens=True)
                cut_off = request.form == "text" and written[-1] not in self.stops
                replies.append(Reply(text, None, cut_off, read, cached, reply_tokens=len(written)))
            else:
                chances = dict(zip(LETTERS, results[at][self.letters[: request.letters]].tolist(), strict=False))
                likeliest = max(chances, key=chances.__getitem__)
                replies.append(Reply(likeliest, chances, False, read, cached, reply_tokens=1))
        return replies

    def _too_long(self, request: Request, tokens: list[int]) -> Failure | None:
        if len(tokens) + request.max_tokens <= pretrained.context_length(self.name):
            return None
        return Failure("refused", f"{len(tokens):,} tokens do not fit the model's context")

    def _score_waiting(self) -> None:
        waiting, self._to_score = self._to_score, []
        fitting, trees = [], []
        for request, answers in waiting:
            text = list(self.tokeniser.encode(request.prompt))
            if failure := self._too_long(request, text):
                answers[request.key] = failure
            else:
                fitting.append((request, answers))
                trees.append(Tree.of(text, [self._encode(option)[: request.max_tokens] for option in request.options]))
        scores = likelihoods(self.model, trees, self.device)
        for (request, answers), tree, sums in zip(fitting, trees, scores, strict=True):
            logprobs = {LETTERS[at]: float(sums[at]) for at, option in enumerate(request.options) if option}
            answers[request.key] = Reply("", logprobs, prompt_tokens=len(tree.tokens))

    async def _score(self, requests: list[Request], deliver: Deliver) -> None:
        answers: Answers = {}
        self._to_score += [(request, answers) for request in requests]
        await asyncio.sleep(0)  # the other groups add theirs, and the first to come back scores them all
        self._score_waiting()
        for request in requests:
            if request.key in answers:  # else the group that took it has failed, and raises
                await deliver(request, answers[request.key])

    async def _write(self, requests: list[Request], deliver: Deliver) -> None:
        fitting = []
        for request in requests:
            tokens = pretrained.prompt_tokens(self.name, request.messages)
            if failure := self._too_long(request, tokens):
                await deliver(request, failure)
            else:
                fitting.append(_Prompt(request, tokens))
        for wave in _waves(fitting):
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                replies = self._wave(wave)
            for prompt, reply in zip(wave, replies, strict=True):
                await deliver(prompt.request, reply)

    async def ask(self, name: str, requests: list[Request], deliver: Deliver) -> None:
        """See `Engine.ask`."""
        if scored := [request for request in requests if request.form == LIKELIHOOD]:
            await self._score(scored, deliver)
        await self._write([request for request in requests if request.form != LIKELIHOOD], deliver)

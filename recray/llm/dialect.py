"""The bodies of requests to an OpenAI-compatible server, and of its replies.

Servers differ in which fields they take, and none lists them. So a field that one refuses is not sent again.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from recray.llm.grammar import ballot_grammar
from recray.llm.messages import LETTERS, Reply, Request
from recray.llm.pretrained import NO_THINKING

Body = dict[str, Any]
TOP_LOGPROBS = 20  # the most that the API allows
# vLLM fills what is not sent from the model's own generation_config.json. These values turn each of them off.
PLAIN_SAMPLING = {"top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0}
OPTIONAL = ("max_tokens", "temperature", "top_p", "seed", "logprobs", "reasoning_effort", "chat_template_kwargs")
EFFORTS = ("none", "minimal", "low")  # of a reasoning model: the least that it takes is used
REASONING_TOKENS = 1024  # what such a model may spend before it answers; they count towards its limit
THINKING = "<think>"


@dataclass
class Dialect:
    """What has been learnt about one server.

    Attributes:
        model: The name that it serves the model under.
        vllm: Whether it has vLLM's extensions.
        refused: Fields that it does not take.
        refused_efforts: Values of `reasoning_effort` that it does not take.
        thinks: Whether a reply has started with thinking.
    """

    model: str
    vllm: bool
    refused: set[str] = field(default_factory=set)
    refused_efforts: set[str] = field(default_factory=set)
    thinks: bool = False

    def chat(self, request: Request, letter_ids: Sequence[int] = ()) -> Body:
        """The body for /chat/completions. `letter_ids` are the tokens of the `request`'s letters, where known."""
        body: Body = {"model": self.model, "messages": request.messages, "max_tokens": request.max_tokens}
        body |= {"temperature": request.temperature, "top_p": 1.0}
        # A seeded request kills vLLM's CPU engine if its prompt is prefilled in chunks, and no API names the device.
        body |= PLAIN_SAMPLING if self.vllm else {"seed": request.seed}
        if self.vllm or self.thinks:
            body["chat_template_kwargs"] = NO_THINKING
        if request.form == "token" and "logprobs" not in self.refused:
            body |= {"logprobs": True, "top_logprobs": TOP_LOGPROBS}
            if letter_ids:
                body |= {"logprob_token_ids": letter_ids, "allowed_token_ids": letter_ids}
        elif self.vllm and request.letters:
            body["structured_outputs"] = {"grammar": ballot_grammar(request.form, request.letters)}
        if "max_tokens" in self.refused:  # as reasoning models do
            body["max_completion_tokens"] = request.max_tokens + REASONING_TOKENS
            if efforts := [effort for effort in EFFORTS if effort not in self.refused_efforts]:
                body["reasoning_effort"] = efforts[0]
        return {name: value for name, value in body.items() if name not in self.refused}

    def learn_from_refusal(self, sent: Body, complaint: str) -> bool:
        """Whether the body `sent` is worth sending again without a field that the server's `complaint` names."""
        if self.vllm or re.search(r"context|too (long|large)|exceed", complaint, re.IGNORECASE):
            return False  # a prompt that does not fit is blamed on `max_tokens` too
        named = [name for name in OPTIONAL if name in sent and name in complaint]
        if "top_p" in named:  # some take it or the temperature, not both
            named = ["top_p"]
        if "reasoning_effort" in named:
            self.refused_efforts.add(sent["reasoning_effort"])
        self.refused |= set(named) - {"reasoning_effort"}
        return bool(named)

    def learn_from_reply(self, sent: Body, content: Body) -> bool:
        """Whether the body `sent` is worth sending again with thinking turned off, given the reply's `content`."""
        message = content["choices"][0]["message"]
        apart = message.get("reasoning_content") or message.get("reasoning")
        thought = bool(apart) or str(message.get("content")).lstrip().startswith(THINKING)
        self.thinks |= thought
        return thought and "chat_template_kwargs" not in {*sent, *self.refused}


def chat_reply(content: Body) -> Reply:
    """The reply in the `content` that /chat/completions sent."""
    choice, usage = content["choices"][0], content.get("usage") or {}
    tokens = (choice.get("logprobs") or {}).get("content")
    alternatives = [tokens[0], *(tokens[0].get("top_logprobs") or [])] if tokens else []
    return Reply(
        text=str(choice["message"].get("content") or "").encode(errors="replace").decode(),
        logprobs={str(one["token"]): float(one["logprob"]) for one in alternatives} or None,
        cut_off=choice.get("finish_reason") == "length",
        prompt_tokens=int(usage.get("prompt_tokens") or 0),
        cached_tokens=int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0),
        reply_tokens=int(usage.get("completion_tokens") or 0),
    )


def scoring_body(model: str, text: list[int], options: list[list[int]]) -> Body:
    """For /completions: has `model` echo the tokens of `text` and of each of the `options`, with log-probabilities."""
    prompts = [text + option for option in options if option]
    return {"model": model, "prompt": prompts, "echo": True, "logprobs": 0, "max_tokens": 0, "temperature": 0}


def scoring_reply(content: Body, text: list[int], options: list[list[int]]) -> Reply:
    """The reply in the `content` that /completions sent for `scoring_body(model, text, options)`."""
    scored = [(letter, option) for letter, option in zip(LETTERS, options, strict=False) if option]
    choices = sorted(content["choices"], key=lambda choice: choice["index"])
    sums = {}
    for (letter, option), choice in zip(scored, choices, strict=True):
        logprobs = choice["logprobs"]["token_logprobs"][len(text) : len(text) + len(option)]
        if len(logprobs) < len(option):
            raise ValueError("the prompt was not echoed")
        sums[letter] = float(sum(logprobs))
    return Reply("", sums, prompt_tokens=sum(len(text) + len(option) for _, option in scored))

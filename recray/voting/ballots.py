"""Three ways to ask for a ballot, and to read one. A reply that is no ballot abstains, and is never repaired."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from recray.llm.messages import LETTERS, MARKER, REASON_LENGTH, Failure, Reply, Request

# A strength for each letter, higher for better and minus infinity if it went unnamed; or the kind of fault.
Reading = np.ndarray | str


def _read_order(text: str, count: int, cut_off: bool) -> Reading:
    words = re.findall(r"[^\W\d_]+", text.upper())
    if len(words) == 1 and len(words[0]) == count:
        words = list(words[0])
    if not words:
        return "cut off" if cut_off else "empty"
    if any(len(word) > 1 for word in words):
        return "malformed"
    if any(word not in LETTERS[:count] for word in words):
        return "unknown letter"
    if len(set(words)) < len(words):
        return "repeated letter"
    if len(words) < count:
        return "cut off" if cut_off else "incomplete"
    return -np.argsort([LETTERS.index(word) for word in words]).astype(float)


def _order(reply: Reply, count: int) -> Reading:
    return _read_order(re.sub(rf"(?i)^\W*{MARKER}", "", reply.text), count, reply.cut_off)


def _reason(reply: Reply, count: int) -> Reading:
    """Only the last line counts, so nothing that the reasoning quotes can pass for the ballot."""
    found = re.fullmatch(rf"(?is)(?:.*\n)?[ *#]*{MARKER}\W*([^\n]*)", reply.text.strip())
    if not found:
        return "cut off" if reply.cut_off else "malformed"
    return _read_order(found[1], count, reply.cut_off)


def _token(reply: Reply, count: int) -> Reading:
    strengths = np.full(count, -np.inf)
    for token, logprob in (reply.logprobs or {reply.text: 0.0}).items():
        letter = token.strip()
        if len(letter) == 1 and letter in LETTERS[:count] and math.isfinite(logprob) and logprob > -9000:
            at = LETTERS.index(letter)
            strengths[at] = np.logaddexp(strengths[at], logprob)
    return strengths if np.isfinite(strengths).any() else "no letter"


@dataclass(frozen=True)
class Form:
    instruction: str
    max_tokens: Callable[[int], int]
    read: Callable[[Reply, int], Reading]
    sampled: bool = True


_EACH_ONCE = "all the letters, best first, each once, with spaces between"
FORMS = {
    "token": Form("Reply with the letter of the best one and nothing else.", lambda count: 1, _token, sampled=False),
    "order": Form(f"Reply with {_EACH_ONCE}, and nothing else.", lambda count: 3 * count + 4, _order),
    "reason": Form(
        f'Give your reasons in a sentence or two. Then start a last line with "{MARKER}" and list {_EACH_ONCE}.',
        lambda count: REASON_LENGTH + 3 * count + 12,
        _reason,
    ),
}


def read(request: Request, answer: Reply | Failure) -> Reading:
    return answer.kind if isinstance(answer, Failure) else FORMS[request.form].read(answer, request.letters)


def kind(request: Request, answer: Reply | Failure) -> str:
    """`valid`, or what is wrong."""
    if request.form == "text" and isinstance(answer, Reply):
        return "valid" if answer.text.strip() else "empty"
    reading = read(request, answer)
    return reading if isinstance(reading, str) else "valid"

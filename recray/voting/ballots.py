"""The ways to ask for a ballot, and to read one. A reply that is no ballot abstains, and is never repaired."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from recray.llm.messages import LETTERS, LIKELIHOOD, MARKER, REASON_LENGTH, Failure, Reply, Request

# A strength for each letter, higher for better and minus infinity if it went unnamed; or the kind of fault.
Reading = np.ndarray | str
SCORED_TOKENS = 16  # of each candidate's line, in a `likelihood` ballot
# If all the letters together are less likely than this, the model was about to say something else.
LEAST_LETTER_CHANCE = 1e-5
NO_CHANCE = -9000  # OpenAI's API writes -9999 for a token that it did not rank
THINK_START, THINK_END = "<think>", "</think>"


def after_thinking(text: str) -> str | None:
    """What follows the thinking in a reply's `text`, if there is any. None if the thinking never ended."""
    answer = text.rpartition(THINK_END)[2]
    return None if THINK_START in answer else answer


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
    if (text := after_thinking(reply.text)) is None:
        return "still thinking"
    return _read_order(re.sub(rf"(?i)^\W*{MARKER}", "", text), count, reply.cut_off)


def _reason(reply: Reply, count: int) -> Reading:
    """Only the last line of a finished reply counts, so no draft or quotation can pass for the ballot."""
    if (text := after_thinking(reply.text)) is None:
        return "still thinking"
    if reply.cut_off:
        return "cut off"
    found = re.fullmatch(rf"(?is)(?:.*\n)?[ *#]*{MARKER}\W*([^\n]*)", text.strip())
    return _read_order(found[1], count, cut_off=False) if found else "malformed"


def _token(reply: Reply, count: int) -> Reading:
    """From a server that gives no log-probabilities, the letter that it wrote is all there is."""
    if (text := after_thinking(reply.text)) is None:
        return "still thinking"
    logprobs = reply.logprobs if reply.logprobs and text == reply.text else {text.strip().strip(".*\"'"): 0.0}
    strengths = np.full(count, -np.inf)
    for token, logprob in logprobs.items():
        letter = token.strip()
        if len(letter) == 1 and letter in LETTERS[:count] and math.isfinite(logprob) and logprob > NO_CHANCE:
            at = LETTERS.index(letter)
            strengths[at] = np.logaddexp(strengths[at], logprob)
    if not np.isfinite(strengths).any():
        return "no letter"
    return strengths if np.exp(strengths).sum() >= LEAST_LETTER_CHANCE else "improbable letters"


def _likelihood(reply: Reply, count: int) -> Reading:
    """A candidate with no text was not scored, and is put in the middle."""
    scores = np.array([(reply.logprobs or {}).get(letter, np.nan) for letter in LETTERS[:count]])
    scored = np.isfinite(scores)
    if not scored.any():
        return "empty"
    return np.where(np.isnan(scores), np.median(scores[scored]), scores)


@dataclass(frozen=True)
class Form:
    """A kind of ballot.

    Attributes:
        instruction: The prompt's sentence about the reply.
        max_tokens: The longest reply, for a number of candidates.
        read: Reads a reply about a number of candidates.
        sampled: Whether the temperature applies.
    """

    instruction: str
    max_tokens: Callable[[int], int]
    read: Callable[[Reply, int], Reading]
    sampled: bool = True


_EACH_ONCE = "all the letters, best first, each once, with spaces between"
FORMS = {
    LIKELIHOOD: Form("", lambda count: SCORED_TOKENS, _likelihood, sampled=False),
    "token": Form("Reply with the letter of the best one and nothing else.", lambda count: 1, _token, sampled=False),
    "order": Form(f"Reply with {_EACH_ONCE}, and nothing else.", lambda count: 3 * count + 4, _order),
    "reason": Form(
        f'Give your reasons in a sentence or two. Then start a last line with "{MARKER}" and list {_EACH_ONCE}.',
        lambda count: REASON_LENGTH + 3 * count + 12,
        _reason,
    ),
}


def read(request: Request, answer: Reply | Failure) -> Reading:
    """The ballot in the `answer` to a `request`, by letter."""
    return answer.kind if isinstance(answer, Failure) else FORMS[request.form].read(answer, request.letters)


def kind(request: Request, answer: Reply | Failure) -> str:
    """`valid`, or what is wrong with the `answer` to a `request`."""
    if request.form == "text" and isinstance(answer, Reply):
        text = after_thinking(answer.text)
        return "still thinking" if text is None else "valid" if text.strip() else "empty"
    reading = read(request, answer)
    return reading if isinstance(reading, str) else "valid"

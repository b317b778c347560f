"""Finds keys and tokens in a command line, so that none is stored or shown."""

import re
from collections.abc import Iterator, Sequence

MASK = "***"
# An option or variable that holds a secret ends in one of these words: --hf-token, but not --tokenizer or --max-tokens.
_NAME = r"(?:[\w.-]*[-_.])?(?:token|(?:api|access|secret)?key|secret|password|passwd|credentials?|auth(?:orization)?)"
_OPTION = re.compile(rf"--{_NAME}", re.IGNORECASE)
_ASSIGNMENT = re.compile(rf"({_NAME})=(\S*)", re.IGNORECASE)
_WITHIN_A_WORD = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"\b(?:bearer|basic) +([^\s\"']+)",  # a header
        rf"(?<![\w.-]){_NAME}[\"']?\s*[=:]\s*[\"']?([^\s\"',&}}]+)",  # a shell script, JSON, or a URL's query
        rf"--{_NAME}\s+[\"']?([^\s\"']+)",  # a shell script
        r"://([^/\s@]+)@",  # a URL's user and password
        r"\b(hf_[a-z0-9]{20,}|sk-[\w-]{16,})",  # keys that are known by their look
    )
]


def _split(words: Sequence[str]) -> Iterator[tuple[str | None, list[str]]]:
    """For each word: what may be stored of it, and the secrets in it."""
    previous, in_values = "", False
    for word in words:
        in_values = in_values and not word.startswith("--")
        if in_values:
            yield None, [word]
            in_values = previous.endswith(("api-key", "api_key"))  # vLLM takes several of those
            continue
        if _OPTION.fullmatch(word):
            in_values = True
            yield None, []
        elif found := _ASSIGNMENT.fullmatch(word):
            # Given a name alone, a container takes the value from the environment.
            yield found[1] if previous in ("-e", "--env") else None, [found[2]]
        else:
            secrets = [secret for pattern in _WITHIN_A_WORD for secret in pattern.findall(word)]
            masked = word
            for secret in sorted(secrets, key=len, reverse=True):
                masked = masked.replace(secret, MASK)
            yield masked, secrets
        previous = word


def without_secrets(words: Sequence[str]) -> list[str]:
    """The `words` of a command, less the options and variables that hold a secret. One within a word is masked."""
    return [kept for kept, _ in _split(words) if kept is not None]


def secrets_in(words: Sequence[str]) -> list[str]:
    """The secrets among the `words` of a command."""
    return [secret for _, secrets in _split(words) for secret in secrets if secret]

"""Constraints that make vLLM write a valid ballot."""

from functools import cache
from itertools import combinations

from recray.llm.messages import LETTERS, MARKER, REASON_LENGTH

MAX_EXACT = 10  # a grammar without repeats needs a rule for each subset of the letters


@cache
def ballot_grammar(form: str, count: int) -> str:
    """A grammar for a ballot of this `form`, "order" or "reason", on `count` candidates."""
    letters = LETTERS[:count]
    lead = rf'[^\n]{{1,{REASON_LENGTH}}} "\n{MARKER} " ' if form == "reason" else ""
    if count > MAX_EXACT:
        return f'root ::= {lead}[{letters}] (" " [{letters}]){{{count - 1}}}'
    rules = [f"root ::= {lead}left{letters}"]
    for size in range(count, 0, -1):
        for left in map("".join, combinations(letters, size)):
            # Each space goes with the letter after it, as tokenisers have it.
            picks = [f'"{letter if size == count else " " + letter}"' for letter in left]
            rests = [f" left{left.replace(letter, '')}" if size > 1 else "" for letter in left]
            rules.append(f"left{left} ::= " + " | ".join(map("".join, zip(picks, rests, strict=True))))
    return "\n".join(rules)

"""Which forms of ballot a stage may use."""

import functools

from recray.base.console import say
from recray.llm.choice import Choice
from recray.llm.messages import LIKELIHOOD

AUTO = "auto"
CHEAPEST_LETTERS = "token"


@functools.cache
def _report_fallback(model: str) -> None:
    say(f"The server of {model} can't give the likelihood of a text, so its ballots use letters.")


def usable_ballot(ballot: str, choice: Choice) -> str:
    """The `ballot`, unless it needs likelihoods that the LLM of this `choice` can't give."""
    if ballot == LIKELIHOOD and not choice.scores:
        _report_fallback(choice.model)
        return CHEAPEST_LETTERS
    return ballot


def ballots_on_offer(ballot: str, choice: Choice, needs_prompt: bool) -> list[str]:
    """The forms that an audition picks from. Without one, the first is used.

    Args:
        ballot: As it is set. Only `auto` leaves a choice.
        choice: The LLM.
        needs_prompt: Whether a plain list would not do: other settings word the prompt, or the items have no text.
    """
    if ballot != AUTO:
        return [usable_ballot(ballot, choice)]
    if needs_prompt:
        return [CHEAPEST_LETTERS]
    return list(dict.fromkeys([usable_ballot(LIKELIHOOD, choice), CHEAPEST_LETTERS]))

"""What an event's type says of the user's taste."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

from recray.data.sheet import words_of

MAX_TYPES = 100
_MAX_WORDS = 5  # more is a title or a sentence


class Undoing(IntEnum):
    """What an event takes back of its user's earlier events on its item."""

    NOTHING = 0
    REMOVAL = 1  # views and carts
    RETURN = 2  # those, and the last purchase if all of it came back
    DISLIKE = 3  # all of them


@dataclass(frozen=True)
class Kind:
    """A family of event types.

    Attributes:
        weight: Its default in `data.types`. Below 0 it is no like, and at 0 it is left out.
        words: A pattern for the words that name it.
        undoes: What it takes back.
    """

    weight: float
    words: str
    undoes: Undoing = Undoing.NOTHING


PURCHASE = Kind(
    1,
    r"(purchase|buy|bought|order|transaction|sale|sold|paid|payment|invoice|conversion|book(ed|ing)|rent|subscribe"
    r"|like|love|positive|upvote|thumbs? ?up|star|rate|rating|review|comment|follow|play|watch"
    r"|read|listen|stream|download"
    r"|install|finish|complete|deliver|shipped|dispatch|fulfill|approve|confirm|success|processing|pending)(s|d|ed)?",
)
_KINDS = (  # the first that fits counts, so `remove_from_cart` is a removal and `view_cart` a view
    Kind(1, r"partial(ly)? (refund|return)(ed)?"),
    Kind(-1, r"(remov|delet)\w*|un(save|fav|wish|bookmark|cart)\w*|skip(ped)?", Undoing.REMOVAL),
    Kind(-1, r"(return|refund|void)(s|ed)?|cancel\w*|chargeback|reversal|credit note|failed|declined", Undoing.RETURN),
    Kind(
        -1,
        r"(dislike|unlike|unstar|unfollow|unsubscribe|uninstall|downvote|hate|block|dismiss|reject)(s|d|ed)?"
        r"|hide|hidden|negative|thumbs? ?down|not ?(interested|liked?)",
        Undoing.DISLIKE,
    ),
    Kind(0, r"impressions?|shown|exposure|(no|not|non) ?click(ed)?"),
    Kind(0.2, r"(page|product|item|detail)?(view|click)(s|ed)?|pv|detail|visit|browse|select|tap|search"),
    Kind(0.5, r"(add(ed)?(to|2))?(cart|basket|bag|wishlist)|add(ed)?|checkout|fav(ou?rite)?d?|(save|share)d?|bookmark"),
    PURCHASE,
)


@lru_cache(maxsize=4096)
def kind_of(name: str) -> Kind | None:
    """The family of the event type `name`, or None if its words don't tell."""
    words = words_of(name)
    if words.count(" ") >= _MAX_WORDS:
        return None
    kind = next((kind for kind in _KINDS if re.search(rf"\b({kind.words})\b", words)), None)
    negated = re.search(r"\b(no|not|non|never)\b", words)
    return None if kind is None or (negated and kind.weight > 0) else kind


def is_event_type(cell: str) -> bool:
    """Whether `cell` names a known type of event."""
    return kind_of(cell) is not None

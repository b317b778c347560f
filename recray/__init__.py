"""Train a recommender on Ray, and learn whether the LLM was worth its cost."""

from typing import TYPE_CHECKING, Any

from recray.base.errors import InputError, RecrayError

if TYPE_CHECKING:
    from recray.api import check, compare, demo, evaluate, load, run, serve, tune, update

__version__ = "0.2.0"
__all__ = [
    "InputError",
    "RecrayError",
    "check",
    "compare",
    "demo",
    "evaluate",
    "load",
    "run",
    "serve",
    "tune",
    "update",
]


def __getattr__(name: str) -> Any:
    """The functions load on first use, so that `recray --help` imports next to nothing."""
    if name not in __all__:
        raise AttributeError(f"module 'recray' has no attribute {name!r}")
    from recray import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

"""Loads a pretrained model by its name on the hub, or from a folder."""

from collections.abc import Callable
from typing import Any

from recray.base.errors import InputError


def load(loader: Callable[..., Any], name: str, setting: str, **options: Any) -> Any:
    try:
        try:  # a model that is already here needs no network
            return loader(name, local_files_only=True, **options)
        except (OSError, ValueError):
            return loader(name, **options)
    except (OSError, ValueError) as error:
        raise InputError(f"{setting}: can't load {name}. {str(error).splitlines()[0]}") from None

"""Loads a pretrained model by its name on the hub, or from a folder.

A model that is whole in the cache needs no network. One that is there in part is completed from the hub: transformers
would otherwise build what is missing from defaults, such as a tokeniser with a single token, and raise no error.
"""

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from recray.base.console import say
from recray.base.errors import InputError
from recray.llm.watching import watched_progress

# A part of a model is whole once the cache has every file of one of its sets.
Part = Sequence[Sequence[str]]
CONFIG: Part = [["config.json"]]
_VOCABULARIES = (
    "tokenizer.json",
    "vocab.json merges.txt",
    "vocab.txt",
    "tokenizer.model",
    "spiece.model",
    "tekken.json",
)
TOKENISER: Part = [["config.json", "tokenizer_config.json", *files.split()] for files in _VOCABULARIES]
WEIGHTS, SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
MEGABYTE = 10**6


def _cached(name: str, file: str) -> str | None:
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(name, file)
    return found if isinstance(found, str) else None


def _is_here(name: str, part: Part) -> bool:
    return os.path.isdir(name) or any(all(_cached(name, file) for file in files) for files in part)


@contextlib.contextmanager
def _reported(name: str, setting: str) -> Iterator[None]:
    """The hub, the parsers and the weights' reader each have errors of their own, with no common base."""
    try:
        yield
    except Exception as error:
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise InputError(f"{setting}: can't load {name}. {cause}") from None


def load(
    loader: Callable[..., Any],
    name: str,
    setting: str,
    part: Part = TOKENISER,
    required: bool = True,
    is_whole: Callable[[Any], bool] = lambda loaded: True,
    **options: Any,
) -> Any:
    """What `loader` makes of a model, from the cache if that has all of it.

    Args:
        loader: A `from_pretrained`, or anything else that takes `local_files_only`.
        name: The model's name on the hub, or a folder.
        setting: The key that named it, for messages.
        part: The files with which the loader needs no network.
        required: Whether a model that lacks those files is refused.
        is_whole: Whether what was loaded from the cache lacks nothing that the hub might have.
        options: For the loader.
    """
    with _reported(name, setting):
        if _is_here(name, part):
            with contextlib.suppress(OSError, ValueError):
                if is_whole(loaded := loader(name, local_files_only=True, **options)):
                    return loaded
        elif part is not CONFIG:
            say(f"Fetching the files of {name}.")
        loaded = loader(name, **options)
        if not _is_here(name, part) and (required or not is_whole(loaded)):  # with no network, the loader made do
            raise OSError("Its files are not all in the cache, and the hub does not supply the rest.")
        return loaded


def _weight_files(name: str) -> list[str]:
    """Empty for a model in another format, which its loader fetches."""
    from huggingface_hub import get_hf_file_metadata as metadata
    from huggingface_hub import hf_hub_download, hf_hub_url
    from huggingface_hub.errors import EntryNotFoundError

    if _cached(name, WEIGHTS):
        return [WEIGHTS]
    if not (index := _cached(name, SHARD_INDEX)):
        with contextlib.suppress(EntryNotFoundError):
            metadata(hf_hub_url(name, WEIGHTS))
            return [WEIGHTS]
        with contextlib.suppress(EntryNotFoundError):
            index = hf_hub_download(name, SHARD_INDEX)
    return sorted(set(json.loads(Path(index).read_text())["weight_map"].values())) if index else []


def _bytes_cached(name: str) -> int:
    from huggingface_hub import constants

    total = 0
    for blob in Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "blobs").glob("*"):
        with contextlib.suppress(FileNotFoundError):  # a finished download is renamed
            total += blob.stat().st_size
    return total


def download_weights(name: str, setting: str) -> None:
    """Puts the weights of the model `name` in this machine's cache, and shows progress. `setting` is for messages."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    with _reported(name, setting):
        if _is_here(name, [["pytorch_model.bin"], ["pytorch_model.bin.index.json"]]):
            return
        if not (missing := [file for file in _weight_files(name) if not _cached(name, file)]):
            return
        size = sum(get_hf_file_metadata(hf_hub_url(name, file)).size or 0 for file in missing)
        say(f"Downloading {name}: {size / MEGABYTE:,.0f} MB, once for this machine.")
        before = _bytes_cached(name)  # the hub's own bars show on terminals only, so the cache's growth is followed
        label = f"Downloading {name}, MB"
        with watched_progress(label, size // MEGABYTE, lambda: (_bytes_cached(name) - before) // MEGABYTE):
            for file in missing:
                hf_hub_download(name, file)

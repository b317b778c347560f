"""Public data sets by name or folder. Each is only a choice of files and of ordinary settings."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from recray.base.errors import InputError, RecrayError
from recray.base.files import Location
from recray.data.settings import DataSettings, is_frame
from recray.data.sources import Part, expand

SAMPLE = "sample"  # names the generated data
_GROUPLENS = "https://files.grouplens.org/datasets/movielens"
DOWNLOADS = {
    "ml-latest-small": (
        f"{_GROUPLENS}/ml-latest-small.zip",
        "sha256:696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436",
    ),
    "ml-100k": (f"{_GROUPLENS}/ml-100k.zip", "md5:0e33842e24a9c977be4e0107933c0723"),
    "ml-1m": (f"{_GROUPLENS}/ml-1m.zip", "md5:c4d9eecfca2ab87c1945afe126590906"),
    "kuairand-pure": (
        "https://zenodo.org/records/10439422/files/KuaiRand-Pure.tar.gz",
        "md5:0820331067a3784d9691136f772b35a7",
    ),
}
_GENRES = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy "
    "Film-Noir Horror Musical Mystery Romance Sci-Fi Thriller War Western"
)


@dataclass(frozen=True)
class Layout:
    """Patterns for file names, in lower case. The log's and one other must match for a folder to be recognised."""

    interactions: str
    items: str = ""
    tags: str = ""
    test: str = ""
    others: str = ""
    settings: dict[str, Any] = field(default_factory=dict)


LAYOUTS = (
    Layout("ratings.*", "movies.*", "tags.*"),
    Layout("u.data", "u.item", settings={"category_flags": _GENRES.split()}),
    Layout("train.txt", "items.tsv", test="test.txt"),
    Layout("*.inter", "*.item", others="*.user"),
    Layout("log_standard_*.csv", "video_features_basic_*.csv"),
    Layout("*review.json", "*business.json"),
    Layout("transactions.*", "products.*"),
    Layout("interactions.*", "items.*", "tags.*"),
    Layout("*.json*", "meta_*.json*"),
    Layout("*.csv", "meta_*.json*"),
)
ROLES = ("interactions", "items", "users", "tags", "test")


def download(name: str) -> str:
    """The path of the published set `name` in the user's cache, after fetching it if need be."""
    import pooch

    url, checksum = DOWNLOADS[name]
    cache = pooch.os_cache("recray")
    unpack = pooch.Untar(extract_dir=name) if url.endswith(".tar.gz") else None
    try:
        file = pooch.retrieve(url, checksum, url.rpartition("/")[2], cache, unpack)
    except (OSError, ValueError) as error:
        raise RecrayError(f"Can't download {url}: {error}\nSet data.interactions to a local copy instead.") from None
    return str(cache / name) if unpack else str(file)


@dataclass(frozen=True)
class Inputs:
    """For each role that was given or found, a list of parts or a DataFrame."""

    settings: DataSettings
    sources: dict[str, Any]

    def fingerprint(self) -> dict[str, Any]:
        """The settings, with the tables' contents in place of their paths."""
        contents = {role: digest(source) for role, source in self.sources.items()}
        return self.settings.model_dump(exclude=set(ROLES)) | contents


def digest(source: Any) -> list[str]:
    """A hash for each part of `source`, or one for a DataFrame."""
    if not is_frame(source):
        return [part.digest() for part in source]
    import pandas as pd

    content = hashlib.sha256(repr([list(source.columns), list(source.dtypes)]).encode())
    for _, column in source.items():
        content.update(pd.util.hash_pandas_object(column.map(repr) if column.dtype == object else column).to_numpy())
    return [content.hexdigest()]


def find(source: Any, key: str) -> Any:
    """The parts that the setting `key` names by `source`. A DataFrame stays as it is."""
    return source if is_frame(source) else expand(source, key)


def _recognise(parts: list[Part]) -> tuple[dict[str, list[Part]], dict[str, Any]] | None:
    """The parts by role, and the settings that they imply, if they fit a layout."""

    def named(pattern: str) -> list[Part]:
        return [part for part in parts if fnmatchcase(part.name, pattern)]

    for layout in LAYOUTS:
        beside = {"items": named(layout.items), "tags": named(layout.tags), "test": named(layout.test)}
        log = [part for part in named(layout.interactions) if part not in beside["items"]]
        if log and (any(beside.values()) or named(layout.others)):
            return {role: files for role, files in beside.items() if files} | {"interactions": log}, layout.settings
    return None


def resolve(settings: DataSettings) -> Inputs:
    """Finds the tables that `settings` name, or that lie beside the log in a known layout. None is parsed."""
    log = settings.interactions
    if log is None:
        raise InputError("data.interactions is not set. Name the interaction log, as in data.interactions=ratings.csv")
    name = log if isinstance(log, str) and log in (SAMPLE, *DOWNLOADS) and not Location.of(log).exists() else None
    if name == SAMPLE:
        from recray.data.sample import generate

        sources: dict[str, Any] = generate()
        settings = settings.model_copy(update={"synthetic": True})
    else:
        sources = {"interactions": find(download(name) if name else log, "data.interactions")}
    if not is_frame(sources["interactions"]) and (known := _recognise(sources["interactions"])):
        sources, implied = known
        if settings.test_from:
            sources.pop("test", None)
        settings = settings.model_copy(update={k: v for k, v in implied.items() if not getattr(settings, k)})
    for role in ROLES[1:]:
        given = getattr(settings, role)
        if isinstance(given, str) and given == "none":
            sources.pop(role, None)
        elif given is not None:
            sources[role] = find(given, f"data.{role}")
    return Inputs(settings, sources)

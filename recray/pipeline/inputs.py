"""A job's files, found and fingerprinted without parsing them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from recray.config import Config
from recray.data import published
from recray.voting.prompts import template_text


@dataclass(frozen=True)
class JobInputs:
    """A job's settings and files.

    Args:
        config: The settings.
        data: The log, the catalogue and their like.
        edges: The files or DataFrame of `augment.edges`.
        templates: The prompts' texts, by name.
        digests: Of the data's and the edges' content.
    """

    config: Config
    data: published.Inputs
    edges: Any
    templates: dict[str, str]
    digests: dict[str, Any]

    @staticmethod
    def of(config: Config) -> JobInputs:
        """Finds the files that `config` names."""
        data = published.resolve(config.data)
        edges = None if config.augment.edges is None else published.find(config.augment.edges, "augment.edges")
        own = {"vote": config.augment.template, "rerank": config.rerank.template, "profile": None}
        templates = {name: template_text(name, file) for name, file in own.items()}
        digests = {"data": data.fingerprint(), "edges": None if edges is None else published.digest(edges)}
        return JobInputs(config, data, edges, templates, digests)

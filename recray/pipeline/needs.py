"""What a job's settings call for, told before any work."""

from __future__ import annotations

from recray.config import CONTROLS, Config
from recray.graph.models import is_trainable, model_class
from recray.graph.settings import ModelSettings

LLM_INPUTS = ("profiles", "factors", "triples")


def model_settings(config: Config, name: str) -> ModelSettings:
    """Of the trained model `name`: the job's own model, or a rival with its width and schedule."""
    return config.model if name == config.model.name else config.model.rival(name)


def trained_models(config: Config) -> list[ModelSettings]:
    """The job's model, its trained baselines and the ranker's members."""
    names = [name for name in config.baselines if name not in CONTROLS and is_trainable(name)]
    return [model_settings(config, name) for name in (config.model.name, *names, *config.ranker.members)]


def wants_edges(config: Config) -> bool:
    """Whether some model trains on added edges."""
    return any(model_class(settings).uses_added_edges for settings in trained_models(config))


def wants_votes(config: Config) -> bool:
    """Whether the LLM is to vote on those edges."""
    return wants_edges(config) and config.augment.edges is None


def llm_inputs_needed(config: Config) -> list[str]:
    """The texts and picks by the LLM that the job's models can't be trained without."""
    needs = {need for settings in (*trained_models(config), config.retriever) for need in model_class(settings).needs}
    return [need for need in LLM_INPUTS if need in needs]


def llm_stages(config: Config) -> list[str]:
    """The stages that would ask an LLM, in their order."""
    return llm_inputs_needed(config) + ["votes"] * wants_votes(config) + ["rerank"] * (config.rerank.alpha != 0)

"""Trains a job's systems, chooses one on validation, and tests them all."""

from __future__ import annotations

from dataclasses import dataclass

from recray.base.console import say
from recray.config import Config
from recray.pipeline.evaluating import Result, evaluate_all
from recray.pipeline.fits import train_missing
from recray.pipeline.folds import Splits
from recray.pipeline.statistics import Statistics
from recray.pipeline.systems import Augmentation, System, make_systems
from recray.pipeline.workspace import Workspace


@dataclass(frozen=True)
class Comparison:
    """The `systems`, their results on `valid` and `test`, and the name of the one `selected` on validation."""

    systems: dict[str, System]
    valid: dict[str, Result]
    test: dict[str, Result]
    selected: str


def compare_systems(
    space: Workspace, splits: Splits, statistics: Statistics, config: Config, added: Augmentation
) -> Comparison:
    """Trains and judges the systems that `config` names.

    Args:
        space: Where the work is done.
        splits: The folds.
        statistics: What the systems share.
        config: Names the systems, and holds their settings.
        added: Edges and profiles.
    """
    systems = make_systems(space, splits, statistics, config, added)
    train_missing(space, [fit for system in systems.values() for fit in system.fits(splits.test.fitted_on)])
    say(f"Validating {', '.join(systems)}.")
    valid = evaluate_all(space, systems, splits.validation, "Validating")
    selected = max(reversed(valid), key=lambda name: valid[name].ndcg.mean())  # of equals, the later system wins
    say(f"Selected on validation: {selected}. Testing.")
    return Comparison(systems, valid, evaluate_all(space, systems, splits.test, "Testing"), selected)

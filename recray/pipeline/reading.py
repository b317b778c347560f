"""The first stage: from the job's files to numbered, split events."""

from __future__ import annotations

from dataclasses import dataclass

from recray.data.building import load_dataset
from recray.data.dataset import Dataset
from recray.data.interactions import Interactions
from recray.data.readers import read_log
from recray.pipeline.inputs import JobInputs
from recray.pipeline.workspace import Workspace
from recray.store import Ref


@dataclass(frozen=True)
class JobData:
    """What was read.

    Args:
        dataset: The log and the catalogue.
        ready_edges: The pairs of `augment.edges`, if it is set.
        templates: The prompts' texts, by name.
    """

    dataset: Ref[Dataset]
    ready_edges: Ref[Interactions] | None
    templates: dict[str, str]


def read_data(space: Workspace, inputs: JobInputs, seed: int) -> JobData:
    """Reads the `inputs`, unless they are stored already. The `seed` orders events of one time."""

    def read_edges() -> Interactions:
        pairs = read_log(inputs.edges, "augment.edges", inputs.data.settings, pairs_only=True, lenient=True)
        return dataset.get().new_edges(pairs)

    with space.clock("read"):
        dataset = space.store.stage("data", [inputs.digests["data"], seed], lambda: load_dataset(inputs.data, seed))
        edges = None
        if inputs.edges is not None:
            edges = space.store.stage("edges", [dataset, inputs.digests["edges"]], read_edges)
    return JobData(dataset, edges, inputs.templates)

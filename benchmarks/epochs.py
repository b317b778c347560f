"""One training epoch as `recray run` runs it, beside plain PyTorch: 256 wide, 2 layers, batches of 2,048."""

import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

import recray
from benchmarks.common import GRAPH_ONLY, metrics, show
from recray.cluster.session import Cluster

DIM, LAYERS, BATCH = 256, 2, 2048
SIZE = (f"model.dim={DIM}", f"model.layers={LAYERS}", f"model.batch_size={BATCH}", "model.l2=0", "model.patience=null")
CL_WEIGHT, TEMPERATURE, NOISE, KEPT_EDGES = 0.1, 0.2, 0.2, 0.9
RECIPE_EPOCHS = 100


def _pairs(file: Path) -> pd.DataFrame:
    return pd.read_csv(file, sep=" ", header=None, usecols=[0, 1], dtype=str).drop_duplicates()


class PlainModel:
    """COO products, autograd and stock Adam, as the field's libraries have them.

    Args:
        split: A folder with one of the VoteGCL authors' splits.
        name: "lightgcn", "votegcl", "sgl" or "xsimgcl".
    """

    def __init__(self, split: Path, name: str) -> None:
        observed = _pairs(split / "train.txt")
        trained = _pairs(split / "train_augmented.txt") if name == "votegcl" else observed
        both = pd.concat([observed, trained])
        (users, user_ids), (items, item_ids) = pd.factorize(both[0]), pd.factorize(both[1])
        self.name, self.n_users, self.n_nodes = name, len(user_ids), len(user_ids) + len(item_ids)
        ends = torch.tensor(np.stack([users, items + self.n_users]))
        observed_edges, self.edges = ends.tensor_split([len(observed)], dim=1)
        self.graph, self.views = self._operator(self.edges), [self._operator(observed_edges)]
        self.table = torch.nn.init.xavier_uniform_(torch.empty(self.n_nodes, DIM)).requires_grad_()
        self.optimiser = torch.optim.Adam([self.table])

    def _operator(self, edges: Tensor) -> Tensor:
        cells = torch.cat([edges, edges.flip(0)], 1)
        weights = cells[0].bincount(minlength=self.n_nodes)[cells].prod(0).rsqrt()
        return torch.sparse_coo_tensor(cells, weights, (self.n_nodes,) * 2, check_invariants=False).coalesce()

    def _layers(self, operator: Tensor, noise: float = 0) -> list[Tensor]:
        layers = [self.table]
        for _ in range(LAYERS):
            values = torch.sparse.mm(operator, layers[-1])
            if noise:
                values = values + noise * values.sign() * functional.normalize(torch.rand_like(values))
            layers.append(values)
        return layers

    def _loss(self, batch: Tensor) -> Tensor:
        is_noisy = self.name == "xsimgcl"
        layers = self._layers(self.graph, NOISE if is_noisy else 0)
        nodes, (user, liked) = _mean(layers[1:] if is_noisy else layers), batch
        other = torch.randint_like(liked, self.n_users, self.n_nodes)
        loss = functional.softplus((nodes[user] * (nodes[other] - nodes[liked])).sum(1)).mean()
        if self.name == "lightgcn":
            return loss
        if is_noisy:
            return loss + _contrast(nodes, layers[1], user) + _contrast(nodes, layers[1], liked)
        views = [_mean(self._layers(view)) for view in self.views]
        first, second = views if self.name == "sgl" else (nodes, views[0])
        return loss + _contrast(first, second, batch)

    def epoch(self) -> float:
        """Trains an epoch, and returns its seconds."""
        start, n_edges = time.perf_counter(), self.edges.shape[1]
        if self.name == "sgl":
            self.views = [self._operator(self.edges[:, torch.rand(n_edges) < KEPT_EDGES]) for _ in range(2)]
        for batch in self.edges[:, torch.randperm(n_edges)].split(BATCH, 1):
            loss = self._loss(batch)
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
        return time.perf_counter() - start


def _mean(layers: list[Tensor]) -> Tensor:
    return torch.stack(layers, 1).mean(1)


def _contrast(first: Tensor, second: Tensor, nodes: Tensor) -> Tensor:
    nodes = nodes.unique()
    logits = functional.normalize(first[nodes]) @ functional.normalize(second[nodes]).T / TEMPERATURE
    return CL_WEIGHT * functional.cross_entropy(logits, torch.arange(len(nodes)))


def plain_epoch(split: Path, name: str) -> float:
    """The seconds of `PlainModel(split, name)` for the faster of two epochs, since the first pays for warming up."""
    model = PlainModel(split, name)
    return min(model.epoch() for _ in range(2))


RECBOLE = """
import sys, time, torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.general_recommender import LightGCN
from recbole.trainer import Trainer
folder = sys.argv.pop()
config = Config("LightGCN", "log", config_dict={
    "data_path": folder, "embedding_size": 256, "n_layers": 2, "train_batch_size": 2048, "use_gpu": False,
    "eval_args": {"split": {"RS": [998, 1, 1]}, "group_by": "none", "order": "RO", "mode": "full"}})
train = data_preparation(config, create_dataset(config))[0]
trainer = Trainer(config, LightGCN(config, train._dataset))
start = time.perf_counter()
trainer._train_epoch(train, 0)
print(time.perf_counter() - start)
"""


def recbole_epoch(python: Path, split: Path, scratch: Path) -> float:
    """The seconds of one epoch of RecBole's LightGCN on `split`, run by `python` in the folder `scratch`."""
    (scratch / "log").mkdir(parents=True, exist_ok=True)
    header = ["user_id:token", "item_id:token"]
    _pairs(split / "train.txt").to_csv(scratch / "log/log.inter", sep="\t", index=False, header=header)
    printed = subprocess.check_output([python, "-c", RECBOLE, scratch], cwd=scratch, stderr=subprocess.DEVNULL)
    return float(printed.split()[-1])


def _inputs(split: Path) -> dict[str, Path]:
    return {"data.interactions": split, "augment.edges": split / "train_augmented.txt"}


def recray_epoch(split: Path, name: str, block: int, scratch: Path) -> float:
    """The seconds of the faster of two epochs of the model `name` on `split`, with contrast blocks of `block`.

    Validation takes one event from each user, so the time is scaled up to the plain model's edges. The run is
    written under `scratch`.
    """
    job = _inputs(split) | {"model.name": name, "model.contrast_block": block, "model.epochs": 2}
    found = recray.run(*GRAPH_ONLY, *SIZE, job, out=scratch / split.name).metrics
    fastest = min(point["seconds"] for point in found["training"][name]["curve"])
    return fastest * found["data"]["interactions"] / found["data"]["train"]


def main(splits: list[Path], scratch: Path, models: list[str], recbole: Path | None) -> None:
    """Prints each model's epoch on each split.

    Args:
        splits: Folders with the VoteGCL authors' splits.
        scratch: A folder for the runs.
        models: Names that `PlainModel` takes.
        recbole: The Python of an environment that has RecBole, if it is to be timed too.
    """
    with Cluster(None) as cluster:
        cluster.nodes()  # starts Ray once for all the runs
        for split in splits:
            for name in models:
                blocks = {"default blocks": 128} | ({} if name == "lightgcn" else {"whole batch": 2 * BATCH})
                plain, figures = plain_epoch(split, name), {}
                for label, block in blocks.items():
                    seconds = recray_epoch(split, name, block, scratch)
                    figures |= {label: seconds, f"{label} speed-up": plain / seconds}
                if recbole and name == "lightgcn":
                    figures["RecBole"] = recbole_epoch(recbole, split, scratch)
                show(f"{split.name} {name}", plain=plain, **figures)


def time_to_accuracy(split: Path, recipe: Path, scratch: Path) -> None:
    """Prints the default VoteGCL's accuracy and time beside the paper's recipe, priced at the plain epoch.

    Args:
        split: A folder with one of the VoteGCL authors' splits.
        recipe: A finished run of jobs/votegcl.yaml on it.
        scratch: A folder for the default's run.
    """
    found = recray.run(*GRAPH_ONLY, _inputs(split), out=scratch / split.name).metrics
    record, plain = found["training"]["votegcl"], RECIPE_EPOCHS * plain_epoch(split, "votegcl")
    goal, reached = (run["results"]["votegcl"]["valid"]["ndcg@10"] for run in (metrics(recipe), found))
    seconds = record["seconds"]
    checks = seconds / sum(point["seconds"] for point in record["curve"]) - 1
    show(split.name, goal=goal, reached=reached, seconds=seconds, plain=plain, speedup=plain / seconds, checks=checks)

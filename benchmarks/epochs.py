"""One training epoch as `recray run` runs it, beside plain PyTorch: 256 wide, 2 layers, batches of 2,048."""

import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

import recray
from benchmarks.common import GRAPH_ONLY, metrics, show
from recray.cluster.session import Cluster

SIZE = ("model.dim=256", "model.layers=2", "model.batch_size=2048", "model.l2=0", "model.patience=null")


def plain_epoch(split: Path, name: str) -> float:
    """The faster of two, since the first pays for warming up."""
    return min(_plain_epoch(split, name) for _ in range(2))


def _plain_epoch(split: Path, name: str) -> float:
    """COO products, autograd and stock Adam, as the field's libraries have them."""
    observed, augmented = (
        pd.read_csv(split / file, sep=" ", header=None, usecols=[0, 1], dtype=str).drop_duplicates()
        for file in ("train.txt", "train_augmented.txt" if name == "votegcl" else "train.txt")
    )
    (users, user_ids), (items, item_ids) = (
        pd.factorize(column) for _, column in pd.concat([observed, augmented]).items()
    )
    n_users, n_nodes = len(user_ids), len(user_ids) + len(item_ids)
    before, edges = torch.tensor(np.stack([users, items + n_users])).tensor_split([len(observed)], 1)

    def operator(pairs: torch.Tensor) -> torch.Tensor:
        cells = torch.cat([pairs, pairs.flip(0)], 1)
        weights = cells[0].bincount(minlength=n_nodes)[cells].prod(0).rsqrt()
        return torch.sparse_coo_tensor(cells, weights, (n_nodes, n_nodes), check_invariants=False).coalesce()

    def layers(matrix: torch.Tensor, noise: float = 0) -> list[torch.Tensor]:
        found = [table]
        for _ in range(2):
            values = torch.sparse.mm(matrix, found[-1])
            found.append(
                values + noise * values.sign() * functional.normalize(torch.rand_like(values)) if noise else values
            )
        return found

    def mean(found: list[torch.Tensor]) -> torch.Tensor:
        return torch.stack(found, 1).mean(1)

    def contrast(first: torch.Tensor, second: torch.Tensor, nodes: torch.Tensor) -> torch.Tensor:
        nodes = nodes.unique()
        logits = functional.normalize(first[nodes]) @ functional.normalize(second[nodes]).T / 0.2
        return 0.1 * functional.cross_entropy(logits, torch.arange(len(nodes)))

    table = torch.nn.init.xavier_uniform_(torch.empty(n_nodes, 256)).requires_grad_()
    optimiser, graph, views = torch.optim.Adam([table]), operator(edges), [operator(before)]
    start = time.perf_counter()
    if name == "sgl":
        views = [operator(edges[:, torch.rand(edges.shape[1]) < 0.9]) for _ in range(2)]
    for batch in edges[:, torch.randperm(edges.shape[1])].split(2048, 1):
        found = layers(graph, 0.2 * (name == "xsimgcl"))
        nodes, (user, liked) = mean(found[name == "xsimgcl" :]), batch
        loss = functional.softplus(
            (nodes[user] * (nodes[torch.randint_like(liked, n_users, n_nodes)] - nodes[liked])).sum(1)
        ).mean()
        if name == "xsimgcl":
            loss = loss + contrast(nodes, found[1], user) + contrast(nodes, found[1], liked)
        elif name != "lightgcn":
            loss = loss + contrast(*[nodes, *(mean(layers(view)) for view in views)][-2:], batch)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return time.perf_counter() - start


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
    (scratch / "log").mkdir(parents=True, exist_ok=True)
    pairs = pd.read_csv(split / "train.txt", sep=" ", header=None, usecols=[0, 1], dtype=str).drop_duplicates()
    pairs.to_csv(scratch / "log/log.inter", sep="\t", index=False, header=["user_id:token", "item_id:token"])
    return float(
        subprocess.check_output([python, "-c", RECBOLE, scratch], cwd=scratch, stderr=subprocess.DEVNULL).split()[-1]
    )


def main(splits: list[Path], scratch: Path, models: list[str], recbole: Path | None) -> None:
    """Validation takes one event from each user, so times are scaled up to the baseline's edges."""
    with Cluster(None) as cluster:
        cluster.nodes()
        for split in splits:
            for name in models:
                blocks = {"default blocks": 128} | ({} if name == "lightgcn" else {"whole batch": 4096})
                plain, figures = plain_epoch(split, name), {}
                for label, block in blocks.items():
                    job = {"model.name": name, "model.contrast_block": block, "model.epochs": 2}
                    job |= {"data.interactions": split, "augment.edges": split / "train_augmented.txt"}
                    found = recray.run(*GRAPH_ONLY, *SIZE, job, out=scratch / split.name).metrics
                    record, data = found["training"][name], found["data"]
                    times = [point["seconds"] for point in record["curve"]]
                    seconds = min(times) * data["interactions"] / data["train"]
                    figures |= {label: seconds, f"{label} speed-up": plain / seconds}
                if recbole and name == "lightgcn":
                    figures["RecBole"] = recbole_epoch(recbole, split, scratch)
                show(f"{split.name} {name}", plain=plain, **figures)


def time_to_accuracy(split: Path, recipe: Path, scratch: Path) -> None:
    """`recipe` is a finished run of jobs/votegcl.yaml on the split. Its 100 epochs are priced at the plain epoch."""
    goal = metrics(recipe)["results"]["votegcl"]["valid"]["ndcg@10"]
    job = {"data.interactions": split, "augment.edges": split / "train_augmented.txt"}
    found = recray.run(*GRAPH_ONLY, job, out=scratch / split.name).metrics
    record, plain = found["training"]["votegcl"], 100 * plain_epoch(split, "votegcl")
    reached, seconds = found["results"]["votegcl"]["valid"]["ndcg@10"], record["seconds"]
    checks = seconds / sum(point["seconds"] for point in record["curve"]) - 1
    show(split.name, goal=goal, reached=reached, seconds=seconds, plain=plain, speedup=plain / seconds, checks=checks)

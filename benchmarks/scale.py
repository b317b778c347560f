"""Time and memory as the log grows, and of each command on a finished run."""

import statistics
import time
from pathlib import Path

import recray
from benchmarks.common import NO_LLM, measure, metrics, show
from recray.data.sample import generate

PER_USER, PER_ITEM = 25, 40


def generated(folder: Path, events: int, kind: str = "parquet") -> Path:
    folder = folder / f"data-{events}-{kind}"
    if not folder.exists():
        folder.mkdir(parents=True)
        tables = generate(events // PER_USER, events // PER_ITEM, PER_USER)
        for name in ("interactions", "items"):
            getattr(tables[name], f"to_{kind}")(folder / f"{name}.{kind}", index=False)
    return folder


def growth(scratch: Path, sizes: list[int], settings: list[str], users: int) -> None:
    for size in sizes:
        out = scratch / f"run-{size}"
        figures = measure("run", f"data.interactions={generated(scratch, size)}", f"out={out}", NO_LLM, *settings)
        found = metrics(out)
        scores = {name: round(row["test"]["ndcg@10"], 4) for name, row in found["results"].items()}
        epoch = min(point["seconds"] for point in found["training"]["votegcl"]["curve"])
        stages = {name: round(seconds) for name, seconds in found["seconds"].items()}
        show(f"{size:,} rows", **figures, epoch=epoch, stages=stages, ndcg=scores)
        if users:
            (out / "users.txt").write_text("\n".join(f"u{number}" for number in range(min(users, size // PER_USER))))
            show("recommend", **measure("recommend", out, "--users", out / "users.txt", "--out", out / "top.parquet"))


def reading(scratch: Path, rows: int) -> None:
    show(
        f"check, {rows:,} CSV rows", **measure("check", f"data.interactions={generated(scratch, rows, 'csv')}", NO_LLM)
    )


def serving(run: Path, scratch: Path) -> None:
    def seconds(call, repeats: int = 1) -> float:
        times = []
        for _ in range(repeats):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    model = recray.load(run)
    users, items = iter(model.users), list(model.recommend(model.users[0], rerank=False)["item"])
    show(
        "Python, seconds",
        load=seconds(lambda: recray.load(run)),
        one_user=seconds(lambda: model.recommend(next(users), rerank=False), 100),
        new_user=seconds(lambda: model.recommend(history=items, rerank=False), 20),
        all_users=seconds(lambda: model.recommend(rerank=False), 3),
        explained=seconds(lambda: model.recommend(next(users), explain=True, rerank=False), 20),
        similar=seconds(lambda: model.similar(items[0]), 20),
    )
    (scratch / "few.txt").write_text("\n".join(model.users[:3]))
    commands = {
        "recommend, 3 users": ["recommend", run, "--no-rerank", "--users", scratch / "few.txt"],
        "--help": ["--help"],
        "check": ["check", run / "config.yaml"],
        "first rerun from config.yaml": ["run", run / "config.yaml"],
        "cached rerun": ["run", run / "config.yaml"],
        "recommend": ["recommend", run, "--no-rerank", "--out", scratch / "all.csv"],
    }
    show("command line, seconds", **{name: measure(*words)["seconds"] for name, words in commands.items()})

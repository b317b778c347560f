"""`recray serve` under load from this machine: `python -m benchmarks.serve speed|soak RUN`."""

import asyncio
import contextlib
import json
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import numpy as np
import pandas as pd
import psutil
import typer

import recray
from benchmarks.common import show

app = typer.Typer(help=__doc__, add_completion=False, pretty_exceptions_enable=False)
K, MOST_USERS = 10, 2_000
Lists = dict[str, list[str]]


@dataclass
class Load:
    """What some clients saw: each request's seconds, and how many ended in each way."""

    seconds: list[float] = field(default_factory=list)
    outcomes: Counter = field(default_factory=Counter)

    def figures(self, duration: float) -> dict[str, object]:
        p50, p99, longest = np.percentile(self.seconds, [50, 99, 100]) * 1000
        rate = len(self.seconds) / duration
        return {"requests/s": rate, "p50 ms": p50, "p99 ms": p99, "max ms": longest, **self.outcomes}


@contextlib.contextmanager
def served(run: Path, replicas: int) -> Iterator[tuple[psutil.Process, str]]:
    start = time.perf_counter()
    command = [sys.executable, "-m", "recray", "serve", str(run), "--port", "0", "--replicas", str(replicas)]
    with tempfile.NamedTemporaryFile("r") as log, subprocess.Popen(command, stderr=log) as server:
        try:
            while not (ready := re.search(r"Serving at (\S+)\.", Path(log.name).read_text())):
                if server.poll() is not None:
                    sys.exit(Path(log.name).read_text())
                time.sleep(0.1)
            show("start", seconds=time.perf_counter() - start)
            yield psutil.Process(server.pid), ready[1]
        finally:
            server.terminate()


def expected_lists(run: Path, users: list[str] | None = None) -> Lists:
    """What `recray recommend` gives."""
    model = recray.load(run)
    users = users or random.Random(0).sample(list(model.users), min(len(model.users), MOST_USERS))
    return model.recommend(users, K, rerank=False).astype(str).groupby("user")["item"].agg(list).to_dict()


async def drive(url: str, models: dict[str, Lists], clients: int, duration: float) -> Load:
    """Each client asks for one user after another. An answer counts for the first of the `models` that it equals."""
    load, deadline, users = Load(), time.perf_counter() + duration, list(next(iter(models.values())))

    async def client(session: aiohttp.ClientSession, rng: random.Random) -> None:
        while (start := time.perf_counter()) < deadline:
            user = rng.choice(users)
            try:
                async with session.post(url, json={"users": [user], "k": K, "rerank": False}) as response:
                    status, body = response.status, await response.read()
            except aiohttp.ClientError:
                status = "lost"
            load.seconds.append(time.perf_counter() - start)
            if status == 200:
                items = [str(row["item"]) for row in json.loads(body)["recommendations"]]
                status = next((name for name, lists in models.items() if lists[user] == items), "wrong")
            load.outcomes[str(status)] += 1

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session, random.Random(seed)) for seed in range(clients)))
    return load


def memory_gb(server: psutil.Process) -> float:
    total = 0
    for process in [server, *server.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return round(total / 1e9, 3)


def replicas_of(server: psutil.Process) -> list[psutil.Process]:
    found = []
    for child in server.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [child] if "ServeReplica" in " ".join(child.cmdline()) else []
    return found


@app.command()
def speed(run: Path, seconds: float = 10, replicas: int = 2) -> None:
    """Latency for one client, and throughput for 16."""
    models = {"right": expected_lists(run)}
    with served(run, replicas) as (server, url):
        asyncio.run(drive(f"{url}/recommend", models, 4, 1))
        for clients in (1, 16):
            load = asyncio.run(drive(f"{url}/recommend", models, clients, seconds))
            show(f"{clients} client(s)", **load.figures(seconds), GB=memory_gb(server))


@app.command()
def soak(run: Path, seconds: float = 600, replicas: int = 2) -> None:
    """16 clients on a copy of RUN's model. A replica is killed a third of the way, and the model replaced at two."""
    with tempfile.TemporaryDirectory() as scratch:
        live, newer = (shutil.copytree(run / "model", Path(scratch) / name) for name in ("live", "newer"))
        old = expected_lists(live)
        events = pd.DataFrame({"user": list(old), "item": [items[0] for items in old.values()]})
        if last := recray.load(live).saved.window.events.times.max():
            events["time"] = pd.Timestamp(last) + pd.Timedelta(days=1)
        recray.update(newer, events)  # each user takes their first recommendation
        models = {"old model": old, "new model": expected_lists(newer, list(old))}

        def replace_model() -> None:
            replaced = list(live.iterdir())
            shutil.copytree(newer, live, dirs_exist_ok=True)
            for file in replaced:
                file.unlink()

        async def phase(name: str, url: str, server: psutil.Process, event) -> None:
            load, memory = asyncio.create_task(drive(f"{url}/recommend", models, 16, seconds / 3)), []
            await asyncio.sleep(1)
            await asyncio.to_thread(event)
            while not (await asyncio.wait([load], timeout=seconds / 15))[0]:
                memory.append(await asyncio.to_thread(memory_gb, server))
            show(name, **load.result().figures(seconds / 3), GB=memory)

        with served(live, replicas) as (server, url):
            asyncio.run(phase("steady", url, server, lambda: None))
            asyncio.run(phase("replica killed", url, server, lambda: replicas_of(server)[0].kill()))
            asyncio.run(phase("model replaced", url, server, replace_model))


if __name__ == "__main__":
    app()

"""Timing whole commands."""

import json
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

NO_LLM = "llm.engine=none"
GRAPH_ONLY = (NO_LLM, "ranker.name=none", "baselines=[]", "refit=false")


def show(name: str, **figures: object) -> None:
    rounded = {key: round(value, 4) if isinstance(value, float) else value for key, value in figures.items()}
    print(name, json.dumps(rounded), flush=True)


def measure(*arguments: object) -> dict[str, float]:
    """Runs `recray`. Memory is the peak of its processes' proportional set sizes, summed."""
    start, peak, ended = time.perf_counter(), 0, threading.Event()
    process = psutil.Popen([sys.executable, "-m", "recray", *map(str, arguments)], stdout=subprocess.DEVNULL)

    def watch() -> None:
        nonlocal peak
        while not ended.wait(1):
            try:
                peak = max(peak, sum(p.memory_full_info().pss for p in [process, *process.children(recursive=True)]))
            except psutil.Error:
                continue

    threading.Thread(target=watch, daemon=True).start()
    status = process.wait()
    ended.set()
    if status:
        sys.exit(f"recray {arguments} failed")
    return {"seconds": time.perf_counter() - start, "GB": peak / 1e9}


def metrics(out: Path) -> dict:
    return json.loads((out / "metrics.json").read_text())

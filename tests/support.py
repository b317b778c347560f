"""Data, settings and a server for faults, shared by the tests."""

import json
import re
import socket
import subprocess
import sys
import threading
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from recray.data.building import load_dataset
from recray.data.published import resolve
from recray.data.sample import generate
from recray.data.settings import DataSettings

LLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SMALL = {"dim": 16, "epochs": 4, "eval_every": 2}
QUICK = {"model": SMALL, "retriever": SMALL, "baselines": [], "ranker.name": "none", "rerank.alpha": 0}


def download(name):
    from huggingface_hub import snapshot_download

    files = ["*.json", "*.txt", "model.safetensors"]
    try:
        snapshot_download(name, allow_patterns=files, local_files_only=True)
    except OSError:
        snapshot_download(name, allow_patterns=files)
    return name


def write_sample(folder, **sizes):
    for name, frame in generate(**{"n_users": 120, "n_items": 192} | sizes).items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    return folder


def dataset(interactions, seed=0, **settings):
    return load_dataset(resolve(DataSettings(interactions=interactions, **settings)), seed)


def run_locally(*changes):
    """A whole run in this process, with no Ray. The changes are as for `recray.run`."""
    from recray.api import Run
    from recray.config import Config, build, override
    from recray.pipeline.compute import LocalCompute
    from recray.pipeline.run import run

    config = build(Config, override({}, changes))
    return Run(config.out, run(config, LocalCompute()).metrics)


def rows(data):
    """The events as (user, item) in the user's ids, by user and time."""
    return list(zip(data.user_ids[data.events.users], data.item_ids[data.events.items], strict=True))


def words(settings, prefix=""):
    found = []
    for key, value in settings.items():
        found += words(value, f"{prefix}{key}.") if isinstance(value, dict) else [f"{prefix}{key}={value}"]
    return found


def command(*arguments):
    return [sys.executable, "-m", "recray", *map(str, arguments)]


def cli(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition was never met"
        time.sleep(0.05)
    return found


def candidates(prompt):
    return dict(re.findall(r"(?m)^([A-Z])\. (.*)$", prompt))


def by_title(prompt):
    """A fixed taste, whatever the order."""
    return {
        letter: -(zlib.crc32(line.split(";")[0].encode()) % 1000) / 100 for letter, line in candidates(prompt).items()
    }


def in_prompt_order(prompt):
    return {letter: -float(place) for place, letter in enumerate(candidates(prompt))}


class FakeServer(ThreadingHTTPServer):
    """An OpenAI-compatible server that is not vLLM. `fault(body)` may return a status and a body to send instead."""

    request_queue_size = 256

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.taste, self.fault = by_title, lambda body: None
        self.bodies, self.keys = [], set()

    @property
    def prompts(self):
        return [body["messages"][0]["content"] for body in self.bodies]

    def handle_error(self, request, address):
        pass  # clients hang up on purpose

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


def completion(text, logprobs=None):
    options = [{"token": token, "logprob": value} for token, value in (logprobs or {}).items()]
    content = {"content": [options[0] | {"top_logprobs": options}]} if options else None
    choice = {"message": {"content": text}, "finish_reason": "stop", "logprobs": content}
    return {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 1}}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def send(self, status, body):
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def do_GET(self):
        self.send(200, {"data": [{"id": "fake"}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.keys.add(self.headers.get("Authorization"))
        if fault := self.server.fault(body):
            return self.send(*fault)
        taste = self.server.taste(body["messages"][0]["content"])
        order = sorted(taste, key=taste.get, reverse=True)
        self.send(
            200, completion(order[0], taste) if body.get("logprobs") else completion(" ".join(order) or "A profile.")
        )


def planted(n_users=80, n_items=60, groups=4, length=9, seed=0):
    """Each user takes items of one group only."""
    from recray.data.interactions import Interactions

    rng = np.random.default_rng(seed)
    items = [user % groups + groups * rng.permutation(n_items // groups)[:length] for user in range(n_users)]
    return Interactions.of_pairs(np.repeat(np.arange(n_users), length), np.concatenate(items), n_users, n_items)

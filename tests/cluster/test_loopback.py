"""A local run is closed to the network."""

import ipaddress
import os
import re
import shutil
import subprocess
import time

import psutil
import pytest

from tests.support import QUICK, command, words

pytestmark = pytest.mark.slow

# Brief contacts, and those that fail, show only in the system calls.
STRACE = ["strace", "--follow-forks", "--seccomp-bpf", "-qq", "-s0", "-e", "trace=connect", "-e", "signal=none"]
TRACED_ADDRESS = re.compile(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"')


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def sockets_of(root):
    """The (process, address) of each socket that `root` or a descendant listens on or is connected to."""
    family = {process.pid: process for process in [root, *root.children(recursive=True)]}
    found = set()
    for connection in psutil.net_connections("inet"):
        address = connection.raddr or (connection.status in ("LISTEN", "NONE") and connection.laddr)
        if address and connection.pid in family:
            try:
                found.add((" ".join(family[connection.pid].cmdline())[:200], address.ip))
            except psutil.Error:
                continue
    return found


def can_trace():
    return shutil.which("strace") and subprocess.run([*STRACE, "true"], capture_output=True).returncode == 0


def test_no_process_of_a_study_and_its_run_listens_on_or_contacts_anything_but_loopback(sample, server, tmp_path):
    """A study does all that a run does, and serves Ray's dashboard too."""
    settings = QUICK | {"data.interactions": sample, "out": tmp_path / "study", "refit": False, "train.workers": 2}
    settings |= {
        "llm.url": server.url,
        "llm.audition": False,
        "llm.verdict_seeds": 1,
        "augment": {"quantile": 0.2, "votes": 2},
    }
    settings |= {"study.sampler": "grid", "study.search.model.cl_weight": [0.1]}
    calls = tmp_path / "calls"
    tracer = [*STRACE, f"--output={calls}"] if can_trace() else []
    # The product must see to these itself.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "GLOO_", "VLLM_"))}
    env["HOME"], env["RAY_worker_niceness"] = str(tmp_path), "0"

    seen = set()
    with psutil.Popen([*tracer, *command("tune", *words(settings))], env=env) as study:
        while study.poll() is None:
            seen |= sockets_of(study)
            time.sleep(1)
    assert (study.returncode, bool(server.bodies)) == (0, True)
    for part in ("gcs_server", "dashboard", "RayTrainWorker"):
        assert any(part in process for process, _ in seen), f"{part} was never watched"
    assert {(process, address) for process, address in seen if not is_loopback(address)} == set()

    if tracer:
        contacted = {v4 or v6 for v4, v6 in TRACED_ADDRESS.findall(calls.read_text())}
        assert {address for address in contacted if not is_loopback(address)} == set()
        assert contacted

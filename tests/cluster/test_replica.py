"""One server's life: its restarts, its end, and the secrets in its command."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

import recray
from recray.llm.replica import Replica
from recray.llm.settings import LlmSettings
from tests.cluster.nodes import STAND_IN, gone
from tests.support import wait_for

pytestmark = pytest.mark.slow


def servers(owner):
    found = []
    for process in psutil.Process(owner).children(recursive=True):
        try:
            if process.cmdline()[1:3] == STAND_IN[1:]:
                found.append(process)
        except psutil.NoSuchProcess:
            continue
    return found


def test_a_dead_server_is_restarted_at_its_address():
    replica = Replica(LlmSettings(command=STAND_IN), "model", 64, "key")
    url, (first,) = replica.url(), servers(os.getpid())
    time.sleep(1)  # for the keeper to hear that it was healthy
    first.kill()
    wait_for(lambda: gone(first))
    assert replica.url() == url
    (second,) = servers(os.getpid())
    replica.stop()
    assert gone(second)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_server_ends_with_its_owner(how):
    code = (
        "import time; from recray.llm.replica import *;"
        f"own = Replica(LlmSettings(command={STAND_IN!r}), 'model', 64, 'key');"
        "print(own.url(), flush=True); time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as owner:
        owner.stdout.readline()
        (server,) = servers(owner.pid)
        owner.send_signal(how)
    assert wait_for(lambda: gone(server), 30)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--hf-token", "s3cret-hub", "--api-key", "s3cret-1", "s3cret-2", "--admin-password", "s3cret-3"],
        ["--hf_token=s3cret-hub", "--api-key=s3cret-1", '--extra={"secret": "s3cret-3"}'],
    ],
)
def test_a_broken_servers_log_is_shown_without_secrets(arguments, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s3cret-aws")
    tell_all = (
        "import os, sys; print(sys.argv);"
        "print([os.environ[name] for name in ('HF_TOKEN', 'VLLM_API_KEY', 'AWS_SECRET_ACCESS_KEY')]);"
        "print('token reversed:', os.environ['HF_TOKEN'][::-1]); sys.exit('out of memory')"
    )
    settings = LlmSettings(command=[sys.executable, "-c", tell_all], arguments=[*arguments, "--tokenizer", "mine"])
    with pytest.raises(recray.RecrayError, match="out of memory") as raised:
        Replica(settings, "model", 64, "s3cret-own").url()
    message = str(raised.value)
    assert "s3cret" not in message
    assert "token reversed: buh-terc3s" in message
    assert "'--tokenizer', 'mine'" in message
    assert not any(option in message for option in ("hf-token", "hf_token", "api-key"))  # anyone can read a command

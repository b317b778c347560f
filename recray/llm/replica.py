"""One vLLM server that recray starts, watches and stops."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable

import httpx

from recray.base.errors import InputError, RecrayError
from recray.llm import keeper
from recray.llm.redaction import MASK, secrets_in
from recray.llm.settings import LlmSettings

INSTALL = 'pip install ".[vllm]"'
LOG_TAIL = 3000  # characters
SHORTEST_KEY = 8  # a variable such as USE_KEY=1 holds no secret
HEALTH_EVERY = 0.5  # seconds


def vllm_command(settings: LlmSettings) -> list[str] | None:
    """What the model's name and the options are appended to, under `settings`. None if this machine lacks it."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    program, *rest = settings.command or ["vllm", "serve"]
    found = shutil.which(program, path=path)
    return [found, *rest] if found else None


def require_vllm(settings: LlmSettings) -> list[str]:
    """The `vllm_command` under `settings`, or an InputError that says how to install it."""
    if (command := vllm_command(settings)) is None:
        raise InputError(f"llm.engine=vllm, but vLLM is not installed. In recray's folder, run: {INSTALL}")
    return command


def _take_option(arguments: list[str], name: str) -> tuple[list[str], str | None]:
    """`arguments` without the option `name`, and its value. vLLM reads "_" in an option's name as "-"."""
    kept, value, taking = [], None, False
    for word in arguments:
        option, equals, attached = word.partition("=")
        if option.replace("_", "-") == name:
            value, taking = attached or value, not equals
        elif taking and not word.startswith("--"):
            value = word
        else:
            kept.append(word)
            taking = False
    return kept, value


def _masked(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


class Replica:
    """Starts a server, which ends when this process does, however that happens.

    Args:
        settings: The command, its further arguments, and the time that it has to start.
        model: Its name on the hub, or its folder.
        context: The most tokens of a request.
        key: What requests must carry.
        host: The address to listen on.
    """

    def __init__(self, settings: LlmSettings, model: str, context: int, key: str, host: str = "127.0.0.1") -> None:
        with socket.create_server((host, 0)) as probe:
            port = probe.getsockname()[1]
        command = [*require_vllm(settings), model, "--host", host, "--port", str(port), "--max-model-len", str(context)]
        command += ["--tensor-parallel-size", str(settings.tensor_parallel), "--enable-prompt-tokens-details"]

        # Keys go by the environment, since every user of a machine can read a command line.
        environment = os.environ | {"VLLM_API_KEY": key, "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
        environment.pop("RAY_ADDRESS", None)
        arguments, hub_token = _take_option(settings.arguments, "--hf-token")
        arguments, _ = _take_option(arguments, "--api-key")  # it would replace `key`, and shut recray out
        if hub_token:
            environment["HF_TOKEN"] = hub_token
        variables = [f"{name}={value}" for name, value in environment.items() if len(value) >= SHORTEST_KEY]
        self._secrets = [key, *secrets_in([*settings.command, *settings.arguments]), *secrets_in(variables)]

        self._address, self._timeout = f"http://{host}:{port}", settings.start_timeout
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (it lives as long as the server)
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", keeper.__file__, *command, *arguments],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            env=environment,
            start_new_session=True,
            bufsize=0,
        )

    def _is_healthy(self) -> bool:
        try:
            return httpx.get(f"{self._address}/health", trust_env=False).is_success
        except httpx.HTTPError:
            return False

    def url(self) -> str:
        """Waits until the server is healthy. If it never is, the error shows the end of its log, without secrets."""
        assert self._keeper.stdin
        deadline = time.monotonic() + self._timeout
        while self._keeper.poll() is None and time.monotonic() < deadline:
            if self._is_healthy():
                self._keeper.stdin.write(b"\n")  # from now on, the keeper restarts it
                return f"{self._address}/v1"
            time.sleep(HEALTH_EVERY)
        problem = "exited" if self._keeper.poll() is not None else "was not healthy within llm.start_timeout"
        self.stop()
        self._log.seek(0)
        log = _masked(self._log.read().decode(errors="replace"), self._secrets)
        raise RecrayError(f"vLLM {problem}. Its log ends:\n{log[-LOG_TAIL:]}")

    def stop(self) -> None:
        """Returns once the server has ended."""
        assert self._keeper.stdin
        self._keeper.stdin.close()
        self._keeper.wait()

"""One vLLM server that recray starts, watches and stops."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time

import httpx

from recray.base.errors import InputError, RecrayError
from recray.llm import keeper
from recray.llm.settings import LlmSettings

INSTALL = 'pip install ".[vllm]"'


def vllm_command(settings: LlmSettings) -> list[str] | None:
    """What the model's name and the options are appended to."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    program, *rest = settings.command or ["vllm", "serve"]
    return [found, *rest] if (found := shutil.which(program, path=path)) else None


def require_vllm(settings: LlmSettings) -> list[str]:
    if (command := vllm_command(settings)) is None:
        raise InputError(f"llm.engine=vllm, but vLLM is not installed. In recray's folder, run: {INSTALL}")
    return command


class Replica:
    def __init__(self, settings: LlmSettings, model: str, context: int, key: str, host: str = "127.0.0.1") -> None:
        with socket.create_server((host, 0)) as probe:
            port = probe.getsockname()[1]
        command = [*require_vllm(settings), model, "--host", host, "--port", str(port), "--max-model-len", str(context)]
        command += ["--tensor-parallel-size", str(settings.tensor_parallel), "--enable-prompt-tokens-details"]
        # The key goes by the environment, since every user of a machine can read a command line.
        environment = os.environ | {"VLLM_API_KEY": key, "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
        environment.pop("RAY_ADDRESS", None)
        self._address, self._key, self._timeout = f"http://{host}:{port}", key, settings.start_timeout
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (it lives as long as the server)
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", keeper.__file__, *command, *settings.arguments],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            env=environment,
            start_new_session=True,
            bufsize=0,
        )

    def url(self) -> str:
        """Waits until the server is healthy."""
        deadline = time.monotonic() + self._timeout
        while self._keeper.poll() is None and time.monotonic() < deadline:
            try:
                httpx.get(f"{self._address}/health", trust_env=False).raise_for_status()
            except httpx.HTTPError:
                time.sleep(0.5)
            else:
                assert self._keeper.stdin
                self._keeper.stdin.write(b"\n")
                return f"{self._address}/v1"
        problem = "exited" if self._keeper.poll() is not None else "was not healthy within llm.start_timeout"
        self.stop()
        self._log.seek(0)
        tail = self._log.read().decode(errors="replace").replace(self._key, "***")[-3000:]
        raise RecrayError(f"vLLM {problem}. Its log ends:\n{tail}")

    def stop(self) -> None:
        assert self._keeper.stdin
        self._keeper.stdin.close()
        self._keeper.wait()

"""Keeps one server alive for as long as standard input is open:  python keeper.py COMMAND...

The pipe closes however its owner ends, even by SIGKILL, and the server's whole process group ends with
it. A line on the pipe says that the server has been healthy; only after that is a dead one restarted.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys

MAX_RESTARTS = 10


def _end_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, signal.SIGTERM)  # PR_SET_PDEATHSIG


def _end(server: subprocess.Popen[bytes]) -> None:
    for how in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(server.pid, how)
            server.wait(5)


def keep(command: list[str]) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    healthy = False
    for _ in range(MAX_RESTARTS):
        server = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, start_new_session=True, preexec_fn=_end_with_parent
        )
        try:
            while server.poll() is None:
                if select.select([0], [], [], 0.2)[0]:
                    if not os.read(0, 64):
                        return 0
                    healthy = True
        finally:
            _end(server)
        if not healthy:
            break
    return 1


if __name__ == "__main__":
    sys.exit(keep(sys.argv[1:]))

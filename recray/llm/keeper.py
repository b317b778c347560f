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
PR_SET_PDEATHSIG = 1
STDIN = 0
EXIT_SECONDS = 5  # after each signal
POLL_SECONDS = 0.2


def _end_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


def _end(server: subprocess.Popen[bytes]) -> None:
    for how in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(server.pid, how)
            server.wait(EXIT_SECONDS)


def keep(command: list[str]) -> int:
    """Runs `command` until standard input closes, which gives the status 0, or until it can't be kept alive."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    healthy = False
    for _ in range(MAX_RESTARTS):
        server = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, start_new_session=True, preexec_fn=_end_with_parent
        )
        try:
            while server.poll() is None:
                if select.select([STDIN], [], [], POLL_SECONDS)[0]:
                    if not os.read(STDIN, 64):
                        return 0
                    healthy = True
        finally:
            _end(server)
        if not healthy:
            break
    return 1


if __name__ == "__main__":
    sys.exit(keep(sys.argv[1:]))

"""Run one program, and let nothing that it starts outlive it. This file runs as a script, without the package.

It reads its orders as a line of JSON and prints a verdict. Its input closing means that the run is abandoned or that
the study's process has died, even by `kill -9`, and it then ends the program.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

#: Seconds between asking processes to end, which lets a launcher cancel its job, and killing them.
GRACE = 2.0
PR_SET_CHILD_SUBREAPER = 36
#: What schedulers send to every process of a job, to end it or to warn that they will.
ENDING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")


def main() -> None:
    orders = json.loads(sys.stdin.buffer.readline())
    # This process must stay to clean up, and to say that the program may not have finished its work.
    received: list[str] = []
    for name in ENDING:
        # An ignored signal, as under nohup, stays ignored for the program too.
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), lambda number, _: received.append(signal.Signals(number).name))
    start = time.monotonic()
    adopting = _adopt_orphans()
    try:
        with open(orders["stdin"], "rb") as source, open(orders["stdout"], "wb") as output:
            program = subprocess.Popen(orders["arguments"], stdin=source, stdout=output, start_new_session=True)
    except (OSError, ValueError) as error:
        verdict: dict[str, Any] = {"ended": "unstarted", "error": str(error)}
    else:
        verdict = _watch(program, orders)
        if verdict["ended"] == "exit":
            # The program may have had a signal a moment before this process gets it.
            time.sleep(min((time.monotonic() - start) / 20, 1))
            if received or verdict["code"] in (-signal.SIGINT, -signal.SIGTERM):
                # If the study or its worker is being ended too, it should not live to hear of this.
                time.sleep(1)
            if received:
                verdict = {"ended": "signalled", "signal": received[0]}
        if verdict["ended"] != "exit" or not adopting or _has_children():
            sys.path.append(orders["libraries"])
            _end_all(program)
    with suppress(OSError):
        os.write(1, json.dumps(verdict).encode())
    os._exit(0)


def _adopt_orphans() -> bool:
    """On Linux, stay the ancestor of daemons too."""
    if sys.platform != "linux":
        return False
    import ctypes

    return ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0


def _watch(program: subprocess.Popen, orders: dict[str, Any]) -> dict[str, Any]:
    woken, deadline = threading.Event(), time.monotonic() + (orders["timeout"] or float("inf"))

    def wake_after(wait: Any) -> None:
        wait()
        woken.set()

    for wait in (program.wait, lambda: os.read(0, 1)):
        threading.Thread(target=wake_after, args=(wait,), daemon=True).start()
    while True:
        done = woken.wait(0.05)
        with suppress(OSError):
            if os.stat(orders["stdout"]).st_size + os.fstat(2).st_size > orders["log_limit"]:
                return {"ended": "flood"}
        if done:
            return {"ended": "abandoned" if program.returncode is None else "exit", "code": program.returncode}
        if time.monotonic() > deadline:
            return {"ended": "timeout"}


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def _end_all(program: subprocess.Popen) -> None:
    import psutil

    start, asked = time.monotonic(), set()
    # Repeated, since they may go on starting others. One stuck on a dead disk cannot be killed, hence the limit.
    while time.monotonic() < start + 5 * GRACE:
        alive = False
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                alive |= process.status() != psutil.STATUS_ZOMBIE
                if time.monotonic() > start + GRACE:
                    process.kill()
                elif process not in asked:
                    asked.add(process)
                    process.terminate()
        if not alive:
            break
        time.sleep(0.02)
    if hasattr(os, "killpg"):
        with suppress(OSError):
            os.killpg(program.pid, signal.SIGKILL)


if __name__ == "__main__":
    main()

"""Run a program under the supervisor, and say how it ended."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from mfbo.simulators.external import CURRENT, RunError, outage

STDOUT, STDERR = "stdout.log", "stderr.log"
#: What is kept of a log that passed its limit, in bytes.
KEPT = 2**20


def run_program(
    arguments: Sequence[str],
    folder: Path,
    stdin: str | None,
    environment: Mapping[str, str],
    timeout: float | None,
    log_limit: float,
) -> None:
    """Raises `RunError` unless the program ends by itself with code 0."""
    orders = {
        "arguments": list(arguments),
        "stdin": stdin or os.devnull,
        "stdout": STDOUT,
        "timeout": timeout,
        "log_limit": log_limit,
        "libraries": str(Path(psutil.__file__).parents[1]),
    }
    verdict = json.loads(_supervise(orders, folder, environment) or '{"ended": "killed"}')
    match verdict["ended"]:
        case "exit" if verdict["code"] == 0:
            return
        case "exit" if verdict["code"] < 0:
            raise RunError(
                f"The program was killed by signal {-verdict['code']} ({signal.strsignal(-verdict['code'])})."
            )
        case "exit":
            raise RunError(f"The program ended with exit code {verdict['code']}.")
        case "signalled":
            outage(f"The run was stopped from outside by {verdict['signal']}, so what it wrote is not its answer.")
        case "timeout":
            raise RunError(f"The program was stopped at its timeout of {timeout:g} seconds.")
        case "flood":
            for name in (STDOUT, STDERR):
                if (folder / name).stat().st_size > KEPT:
                    os.truncate(folder / name, KEPT)
            raise RunError(f"The program was stopped for printing more than its log_limit of {log_limit:,.0f} bytes.")
        case "unstarted":
            raise RunError(f"The program could not start: {verdict['error']}.")
    raise RunError(f"The run was {verdict['ended']}.")


def _supervise(orders: dict, folder: Path, environment: Mapping[str, str]) -> bytes:
    run = CURRENT.get()
    listening, line = os.pipe()
    with open(line, "wb") as lifeline:
        with open(listening, "rb") as source, (folder / STDERR).open("wb") as errors:
            supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py"))],
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=errors,
                cwd=folder,
                env={**os.environ, "PWD": str(folder), **environment},
                start_new_session=True,
            )
        try:
            lifeline.write(json.dumps(orders).encode() + b"\n")
            lifeline.flush()
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return supervisor.communicate(timeout=0.1)[0]
                if run and run.abandoned and run.abandoned.is_set():
                    lifeline.close()
        except BaseException:
            with suppress(OSError):
                lifeline.close()
            supervisor.communicate()
            raise


def tail(path: Path, size: int) -> str:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - size, 0))
        return file.read(size).decode(errors="replace")

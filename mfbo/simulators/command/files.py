"""Which files a command names."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

PROGRAMS = (".exe", ".x", ".py", ".sh", ".jl", ".r", ".m", ".pl", ".js", ".rb", ".lua", ".jar", ".ps1")
SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish", "cmd", "powershell", "pwsh")
#: Programs that only run others. They differ from one machine to the next, and the simulator stays the same.
LAUNCHERS = re.compile(rf"(?:{'|'.join(SHELLS)}|python[\d.]*|uv|conda|mpirun|mpiexec|srun|sbatch|qsub)(?:\.exe)?")
SYSTEM_FOLDERS = ("/bin/", "/usr/bin/", "/etc/", "/proc/", "/sys/")


def is_program(path: Path) -> bool:
    # os.path forgives an argument that is too long to be a file's name.
    return os.path.isfile(path) and (path.suffix.lower() in PROGRAMS if path.suffix else os.access(path, os.X_OK))


def files_in(texts: Iterable[str], here: Path) -> list[Path]:
    """The files whose full paths are in `texts`."""
    found = []
    for text in texts:
        # The name of the folder `here` may have spaces.
        words = re.findall(rf"(?:{re.escape(str(here))}|[^\s=:;,'\"<>()])+", text)
        for word in dict.fromkeys([text, *words]):
            if os.path.isabs(word) and os.path.isfile(word) and _is_simulators(path := Path(word)):
                found.append(path)
    return found


def _is_simulators(path: Path) -> bool:
    return not (LAUNCHERS.fullmatch(path.name) or str(path) == sys.executable or str(path).startswith(SYSTEM_FOLDERS))

"""Run a program in a folder of its own."""

import hashlib
import json
import os
import re
import secrets
import shlex
import shutil
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import filterfalse, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mfbo import checks
from mfbo.fidelities import Fidelity
from mfbo.simulators.command import placeholders
from mfbo.simulators.command.files import SHELLS, files_in, is_program
from mfbo.simulators.command.outputs import OUTPUTS, as_sources, inside, read_outputs
from mfbo.simulators.command.process import STDERR, STDOUT, run_program, tail
from mfbo.simulators.external import (
    CURRENT,
    External,
    RunError,
    inputs_by_name,
    outage,
    seconds_or_none,
    text_by_name,
)
from mfbo.simulators.simulator import Simulator
from mfbo.space import PointsLike, Space

INPUTS = "inputs.json"
OPERATORS = ("|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1", "&>")
#: With fewer free bytes than this, a failed run is blamed on the disk.
FULL = 2**16


class Command(External):
    """A level of a `Simulator` that runs a program, in a new folder for each run and never through a shell.

    The folder gets `inputs.json`, and keeps `stdout.log` and `stderr.log`.

    Parameters
    ----------
    command
        The program and its arguments, as a list or one line. `{name}` stands for an input or a setting, `{fidelity}`,
        `{seed}`, a pool row's `{label}`, this `{python}`, or the folder `{here}`; `{name:.4f}` gives a format.
    templates
        Input files to write, with the same placeholders: `{"case.inp": "case.template"}`.
    files
        Files and folders to copy into each run's folder.
    stdin
        A file in the run's folder, such as "inputs.json", to feed to the program.
    settings
        Constants of this level, such as a mesh size. They are passed like inputs.
    outputs
        By default, `outputs.json` or else the last line printed: JSON, or a number. Otherwise, by name, a regular
        expression that the number follows or whose group holds it, or a dict of `file` and `pattern` or `key`.
    output_file
        Where to look for the outputs instead.
    cost
        The output that is the run's cost, for `costs="returned"`.
    noise_std
        By output, the one that is its standard error: `{"drag": "drag_error"}`.
    timeout
        Seconds after which the run fails, and every process that it started is ended.
    log_limit
        Bytes printed after which the run fails.
    environment
        Variables to add to the program's environment.
    folder
        Where the runs' folders go.
    keep
        Whether "all" of those folders stay, or only those of runs that "failed".
    here
        What relative paths are relative to; by default, the current folder.

    Examples
    --------
    >>> script = "import sys; print('CD =', float(sys.argv[1]) ** 2 + 1 / int(sys.argv[2]))"
    >>> solver = mfbo.Command(["{python}", "-c", script, "{twist}", "{fidelity}"], outputs={"drag": "CD"})
    >>> solver({"twist": 2.0}, 4)
    {'drag': 4.25}
    >>> simulator = mfbo.Simulator(solver, fidelities=[4, 64], costs=[1, 20])
    """

    def __init__(
        self,
        command: str | os.PathLike | Sequence[str | float | os.PathLike],
        *,
        templates: Mapping[str, str | os.PathLike] | None = None,
        files: Sequence[str | os.PathLike] = (),
        stdin: str | None = None,
        settings: Mapping[str, object] | None = None,
        outputs: Sequence[str] | Mapping[str, str | Mapping[str, str]] | None = None,
        output_file: str | None = None,
        cost: str | None = None,
        noise_std: Mapping[str, str] | None = None,
        timeout: float | None = None,
        log_limit: float = 1e9,
        environment: Mapping[str, str] | None = None,
        folder: str | os.PathLike = "runs",
        keep: str = "all",
        here: str | os.PathLike = ".",
    ) -> None:
        super().__init__(cost, noise_std)
        self.here = _path("here", here, Path.cwd())
        self.folder = _path("folder", folder, self.here)
        #: The command, split into the program and its arguments.
        self.arguments = _arguments(command)
        for name, given in (("templates", templates), ("settings", settings)):
            if not isinstance(given, Mapping | None):
                raise TypeError(f"{name} must be a dict by name, not {given!r}.")
        # Read once, so that an edit during a study does not change it. Bytes that are not UTF-8 pass unchanged.
        self.templates = {
            inside("templates' key", name): self._existing("templates", source, folders=False)
            .read_bytes()
            .decode(errors="surrogateescape")
            for name, source in (templates or {}).items()
        }
        if not isinstance(files, list | tuple):
            raise TypeError(f"files must be a list of files and folders, not {files!r}.")
        self.files = [self._existing("files", source, folders=True) for source in files]
        for source in self.files:
            if self.folder.is_relative_to(source):
                raise ValueError(f"files copies {source}, which holds the runs themselves. Set folder= elsewhere.")
        self.stdin = None if stdin is None else inside("stdin", stdin)
        self.settings = dict(settings or {})
        #: :meta private:
        self.sources = as_sources(outputs)
        self.output_file = None if output_file is None else inside("output_file", output_file)
        self.timeout, self.log_limit = seconds_or_none(timeout), checks.positive("log_limit", log_limit)
        self.environment = text_by_name("environment", environment, '{"OMP_NUM_THREADS": "4"}')
        self.keep = checks.one_of("keep", keep, ("all", "failed"))
        self._results = {OUTPUTS, self.output_file, *(source.file for source in self.sources.values())} - {None}

    def __repr__(self) -> str:
        return f"Command({shlex.join(self.arguments)!r})"

    def _existing(self, argument: str, source: Any, folders: bool) -> Path:
        path = _path(argument, source, self.here)
        if not (path.is_file() or (folders and path.is_dir())):
            raise ValueError(f"{argument} names {os.fspath(source)!r}, but there is no such file in {self.here}.")
        return path

    def fingerprint(self) -> dict[str, Any]:
        return {
            "arguments": self.arguments,
            "settings": json.loads(_json(self.settings)),
            "templates": {name: _digest(text) for name, text in self.templates.items()},
            "files": [source.name for source in self.files],
            "stdin": self.stdin,
            # Digests, since such variables may be secret.
            "environment": {name: _digest(text) for name, text in self.environment.items()},
            "outputs": {name: asdict(source) for name, source in self.sources.items()},
            "output_file": self.output_file,
            "cost": self.cost,
            "noise_std": self.noise_std,
        }

    def named_files(self, fidelities: Sequence[Any]) -> tuple[list[Path], list[Path]]:
        texts = [str(setting) for setting in self.settings.values()]
        for extra in [{"fidelity": fidelity} for fidelity in fidelities] or [{}]:
            values = self._constants | self.settings | extra
            # A program that is missing is reported by `check`, and one that an input chooses is not known yet.
            with suppress(ValueError, TypeError):
                texts += [placeholders.fill(text, values) for _, text in self._texts()]
                texts += self._resolved(values)
        named = files_in(texts, self.here)
        return [*filter(is_program, named), *self.files], list(filterfalse(is_program, named))

    def given_texts(self) -> dict[str, Any]:
        options = (re.fullmatch(r"-+([\w-]+)[= ](.+)", text) for text in map(" ".join, pairwise(["", *self.arguments])))
        joined = (re.fullmatch(r"-*([\w-]+)=(.+)", text) for text in self.arguments)
        arguments = {match[1]: match[2] for match in [*options, *joined] if match}
        return {"settings": self.settings, "environment": self.environment, "arguments": arguments}

    def check(self, space: Space, simulator: Simulator) -> None:
        super().check(space, simulator)
        x = space.point(space.from_unit(np.full((1, space.dim), 0.5))[0])
        fidelity = simulator.fidelities.labels[-1] if simulator.function is self else None
        values = self._constants | self._values(x, fidelity, 0 if simulator.stochastic else None)
        for where, text in self._texts():
            placeholders.check(text, values, where)
            placeholders.fill(text, values)
        for name, text in self.templates.items():
            if not placeholders.used(text) & values.keys():
                raise ValueError(f"The template for {name} has no placeholder, such as {{{space.names[0]}}}. Add them.")
        _refuse_shell(self.arguments, values.keys() - self._constants.keys())
        self._resolved(values)

    def _texts(self) -> list[tuple[str, str]]:
        return [
            *(("The command", text) for text in self.arguments),
            *(("environment", text) for text in self.environment.values()),
            *((f"The template for {name}", text) for name, text in self.templates.items()),
        ]

    @property
    def _constants(self) -> dict[str, Any]:
        return {"python": sys.executable, "here": str(self.here)}

    def _values(self, x: Any, fidelity: Any, seed: int | None) -> dict[str, Any]:
        inputs = inputs_by_name(x)
        extras = self.settings | {k: v for k, v in (("fidelity", fidelity), ("seed", seed)) if v is not None}
        for name in inputs.keys() & extras.keys():
            raise ValueError(f"The input {name!r} has the name of one of the command's settings. Rename it.")
        return (inputs_by_name({"label": x.name}) if isinstance(x, pd.Series) else {}) | inputs | extras

    def _resolved(self, values: Mapping[str, Any]) -> list[str]:
        """The arguments, with programs and scripts still found from inside the run's folder."""
        own = {*self.templates, *(source.name for source in self.files), *self._results, INPUTS}
        resolved = []
        for position, written in enumerate(self.arguments):
            argument = placeholders.fill(written, values)
            if not own.intersection([Path(argument).as_posix(), *Path(argument).parts[:1]]):
                if position == 0:
                    argument = self._program(argument)
                elif argument == written and is_program(self.here / argument):
                    argument = str(self.here / argument)
            resolved.append(argument)
        return resolved

    def _program(self, name: str) -> str:
        local = str(self.here / Path(name).expanduser())
        found = None if os.path.dirname(name) else shutil.which(name, path=self.environment.get("PATH"))
        if found := found or shutil.which(local):
            return os.path.abspath(found)
        if os.path.isfile(local):
            raise ValueError(
                f"The command's program {name!r} is not executable. Use chmod +x, or name its interpreter."
            )
        raise ValueError(f"The command's program {name!r} is neither on the PATH nor in {self.here}. Give its path.")

    def __call__(self, x: PointsLike, fidelity: Fidelity = None, seed: int | None = None) -> object:
        inputs = self._values(x, fidelity, seed)
        values = self._constants | inputs
        _refuse_shell(self.arguments, inputs)
        environment = {name: placeholders.fill(text, values) for name, text in self.environment.items()}
        templates = {name: placeholders.fill(text, values) for name, text in self.templates.items()}
        arguments = self._resolved(values)
        try:
            folder = self._prepare(templates | {INPUTS: _json(inputs)})
            try:
                run_program(arguments, folder, self.stdin, environment, self.timeout, self.log_limit)
                answer = self._outcome(read_outputs(folder, self.sources, self.output_file))
            except RunError as error:
                raise _explained(error, folder) from None
        except OSError as error:
            outage(f"A run cannot be made in {self.folder}: {error}. Mend that, or set folder= elsewhere.")
        if self.keep == "failed":
            shutil.rmtree(folder, ignore_errors=True)
        return answer

    def _prepare(self, texts: Mapping[str, str]) -> Path:
        run = CURRENT.get()
        self.folder.mkdir(parents=True, exist_ok=True)
        folder = first = self.folder / (f"{run.id:05d}" if run else "run")
        while True:
            with suppress(FileExistsError):
                folder.mkdir()
                break
            # A run that is made again must not find the files of its first try.
            folder = first.with_name(f"{first.name}-{secrets.token_hex(4)}")
        for source in self.files:
            (shutil.copytree if source.is_dir() else shutil.copy2)(source, folder / source.name)
        # Nor may a copied case bring the results of an earlier run.
        for name in self._results:
            (folder / str(name)).unlink(missing_ok=True)
        for name, text in texts.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text.encode(errors="surrogateescape"))
        return folder


def _explained(error: RunError, folder: Path) -> Exception:
    if shutil.disk_usage(folder.parent).free < FULL:
        return OSError("the disk is full")
    logs = [tail(folder / name, 2000).strip() for name in (STDERR, STDOUT) if (folder / name).is_file()]
    last = f" Its last error: {logs[0].splitlines()[-1][-300:]!r}." if logs and logs[0] else ""
    explained = RunError(f"{error}{last} See {folder}")
    if any(logs):
        explained.add_note(next(filter(None, logs)))
    return explained


def _path(argument: str, given: Any, base: Path) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise TypeError(f"{argument} takes a path, not {given!r}.")
    return Path(os.path.abspath(base / Path(given).expanduser()))


def _arguments(command: Any) -> list[str]:
    if isinstance(command, str):
        try:
            parts = shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
        except ValueError as error:
            raise ValueError(f"command={command!r} cannot be split: {error}. Give a list of arguments.") from None
        for part in parts:
            if part in OPERATORS or re.match(r"\d?[<>]", part):
                raise ValueError(
                    f"command={command!r} uses {part!r}, but no shell runs it. What it prints is kept in {STDOUT}, "
                    "and stdin= feeds it a file. Put several steps in a script."
                )
        command = parts
    command = [command] if isinstance(command, os.PathLike) else command
    if not isinstance(command, list | tuple) or not all(
        isinstance(p, str | int | float | os.PathLike) for p in command
    ):
        raise TypeError(f'command must be a list such as ["solver", "{{twist}}"], or one line, not {command!r}.')
    if not command:
        raise ValueError("command is empty. Give the program and its arguments.")
    return [str(part) for part in command]


def _refuse_shell(arguments: Sequence[str], names: Collection[str]) -> None:
    """A value in a shell's script would be read as code."""
    shell = False
    for before, argument in pairwise(arguments):
        shell = Path(before).stem.lower() in SHELLS or (shell and bool(re.fullmatch(r"--?\w+|/\w", before)))
        if shell and re.fullmatch(r"-[a-z]*c|/c|-command", before.lower()):
            for name in placeholders.used(argument).intersection(names):
                raise ValueError(
                    f"The command puts {{{name}}} into a shell's script, where a value would be read as code. "
                    f"""Pass it as an argument: ["sh", "-c", 'solver "$1"', "sh", "{{{name}}}"]."""
                )


def _json(values: Mapping[str, Any]) -> str:
    return json.dumps(
        values, indent=1, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value)
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]

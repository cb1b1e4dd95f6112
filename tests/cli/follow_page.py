"""Do as a page of the manual says, in the current folder. Each `mfbo run` is first killed, once it has stored a run."""

import contextlib
import io
import json
import logging
import os
import re
import signal
import sys
from pathlib import Path

import mfbo
from mfbo.cli import main
from mfbo.loop.books import Books


def is_killed(words):
    if not os.fork():
        record = Books.record

        def record_one(books, evaluation):
            Books.record = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
            record(books, evaluation)

        Books.record = record_one
        main(words)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGKILL


def command(line):
    words, printed = line.split()[1:], io.StringIO()
    logging.basicConfig(stream=printed, force=True)
    with contextlib.redirect_stdout(printed):
        killed = words[0] == "run" and is_killed(words)
        code = main(words)
    runs = mfbo.load("study.db").history.to_dict("list") if words[0] == "run" else None
    return {"line": line, "code": code, "killed": killed, "printed": printed.getvalue(), "runs": runs}


def edit(diff):
    text = Path("study.toml").read_text()
    for removed, added in re.findall(r"((?:^-.*\n)+)((?:^\+.*\n)*)", diff, re.MULTILINE):
        old, new = (re.sub(r"(?m)^.", "", lines) for lines in (removed, added))
        assert f"\n{old}" in text, old
        text = text.replace(f"\n{old}", f"\n{new}", 1)
    Path("study.toml").write_text(text)


if __name__ == "__main__":
    added = ""
    for kind, block in re.findall(r"```(\w+)\n(.*?)```", Path(sys.argv[1]).read_text(), re.DOTALL):
        if kind == "diff":
            edit(block)
        elif kind != "console":
            Path({"toml": "study.toml", "csv": "points.csv"}[kind]).write_text(block)
        for line, *expected in (step.splitlines() for step in re.split(r"(?m)^\$ ", block)[1:]):
            step = command(line.replace("$ID", added))
            added = (re.findall(r"Recorded run (\d+)", step["printed"]) or [added])[0]
            print(json.dumps(step | {"expected": expected}), flush=True)

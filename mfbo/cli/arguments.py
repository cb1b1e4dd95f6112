"""Read the command line. Each command's module loads only when it is used, so that `status` is quick."""

import argparse
import atexit
import gc
import logging
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module

from mfbo.cli.files import STUDY


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mfbo", description="Run and inspect a study that a study.toml describes.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="command")

    def command(name: str, module: str, summary: str, study: str | None = None) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.set_defaults(module=module)
        if study:
            added.add_argument("study", nargs="?", default=STUDY, help=f"{study} (default: {STUDY})")
        return added

    written, either = "the study's file or folder", "the study's file or folder, or its store"
    init = command("init", "files", "Write a study.toml that works, and a small solver for it.")
    init.add_argument("study", nargs="?", default=".", help="a folder, or the file's name (default: here)")

    run = command("run", "running", "Run the study, or resume it.", written)
    run.add_argument("--budget", type=float, help="in place of the file's")
    run.add_argument("--workers", type=int, help="in place of the file's")

    status = command("status", "status", "Show how far the study is, even while it runs.", either)
    status.add_argument("--json", action="store_true", help="for other programs")

    export = command("export", "reading", "Write every run as CSV.", either)
    export.add_argument("-o", "--output", help="a file (default: print it); .mfbo and .onnx are as for save")

    save = command("save", "answers", "Write the study's emulator.", either)
    save.add_argument("-o", "--output", help="ending in .mfbo, or in .onnx to export it (default: beside the store)")

    predict = command("predict", "answers", "Print the emulator's predictions as CSV.", f"{either}, or an emulator")
    predict.add_argument("--csv", metavar="POINTS", required=True, help="a table with a column for each input")
    predict.add_argument("--fidelity", help="the level (default: the target)")

    stats = command("stats", "answers", "Print an integration's mean, quantiles and Sobol indices.", either)
    stats.add_argument("--quantile", type=float, nargs="+", default=[0.05, 0.5, 0.95], help="(default: .05 .5 .95)")
    stats.add_argument("--above", type=float, nargs="+", default=[], help="thresholds, for the chance of exceeding")
    stats.add_argument("--output", nargs="+", help="the outputs' names (default: all)")
    stats.add_argument("--json", action="store_true", help="for other programs")
    for intervals in (predict, stats):
        intervals.add_argument("--level", type=float, default=0.95, help="the intervals' probability (default: .95)")

    report = command("report", "reading", "Write an HTML report.", either)
    report.add_argument("-o", "--output", help="a file (default: beside the store, ending in .html)")

    ask = command("ask", "queue", "Print the next runs to make, as CSV.", written)
    ask.add_argument("-n", "--count", type=int, default=1, help="how many at most (default: 1)")
    ask.add_argument("--fidelity", help="the level to run (default: the task chooses)")
    ask.add_argument("--explain", action="store_true", help="add the reason for each, and its predicted outputs")
    ask.add_argument("--pending", action="store_true", help="print those not yet told instead")
    ask.add_argument("--json", action="store_true", help="a line of JSON per run instead")

    tell = command("tell", "queue", "Record the answer to a run that ask gave.")
    tell.usage = "mfbo tell [study] (ID VALUE | ID NAME=VALUE ... | ID --failed REASON | --csv FILE) [--cost COST]"
    tell.add_argument("words", nargs="*", metavar="...", help="the run's id, then its value or its outputs by name")
    tell.add_argument("--failed", metavar="REASON", help="the run gave no answer")
    tell.add_argument("--cost", type=float, help="what the run cost, if costs are measured")
    tell.add_argument("--csv", metavar="FILE", help="what ask printed, with a column added for each output")

    add = command("add", "queue", "Record a run of your own.")
    add.usage = "mfbo add [study] INPUT=VALUE ... (OUTPUT=VALUE ... | --failed REASON) [--fidelity F] [--cost COST]"
    add.add_argument("--fidelity", help="its level (default: the target)")
    add.add_argument("--cost", type=float, default=0.0, help="what to charge to the budget (default: nothing)")
    amend = command("amend", "queue", "Correct a run. What it was stays on record.")
    amend.usage = "mfbo amend [study] ID (VALUE | NAME=VALUE ... | --failed REASON) [--cost COST]"
    amend.add_argument("--cost", type=float, help="what the run cost")
    for entry in (add, amend):
        entry.add_argument("words", nargs="*", metavar="...", help="inputs and outputs by name")
        entry.add_argument("--failed", metavar="REASON", help="the run gave no answer")

    explain = command("explain", "queue", "Say why a run was asked for, and what it is likely to show.")
    explain.usage = "mfbo explain [study] [ID ...]"
    explain.add_argument("words", nargs="*", metavar="...", help="the runs' ids (default: those pending)")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 on success, 1 if the simulator does not work, 2 for a mistake, 3 if `ask` has nothing to give."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    # argparse would take -1e-3 for an option.
    words = [f" {word}" if re.fullmatch(r"-(\.?\d.*|inf|nan)", word, re.IGNORECASE) else word for word in words]
    parser = _parser()
    options, extra = parser.parse_known_args(words or ["--help"])
    if "words" in options and not any(word.startswith("-") for word in extra):
        options.words += extra
    elif extra:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    logging.basicConfig(format="%(message)s")
    if arguments is None and options.command != "run":
        # A short command is mostly imports, and would spend a quarter of its time looking for garbage among them,
        # both as it works and as it exits.
        gc.set_threshold(1_000_000)
        atexit.register(gc.freeze)
    try:
        return getattr(import_module(f"mfbo.cli.{options.module}"), options.command)(options) or 0
    except BrokenPipeError:
        # As after `mfbo export | head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, TypeError, OSError, ImportError) as error:
        print(f"mfbo {options.command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. Every finished run is stored, and the same command resumes.", file=sys.stderr)
        return 130

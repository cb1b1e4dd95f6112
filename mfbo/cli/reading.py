"""`mfbo export` and `mfbo report`. Both only read the store, which may be in use."""

import sys
from argparse import Namespace
from pathlib import Path

from mfbo.cli.files import locate, store_of, target_file
from mfbo.loop.stored import read_store


def export(options: Namespace) -> None:
    from mfbo.report.spreadsheet import write_csv

    if Path(options.output or "").suffix.lower() in (".mfbo", ".onnx"):
        from mfbo.cli.answers import save  # It loads GPy.

        return save(options)
    stored = read_store(store_of(path := locate(options.study)))
    if options.output is None:
        write_csv(stored, sys.stdout)
        return
    with target_file(options.output, path).open("w", encoding="utf-8") as file:
        write_csv(stored, file)


def report(options: Namespace) -> None:
    import matplotlib

    matplotlib.use("Agg")
    from mfbo.cli.answers import stored_result
    from mfbo.report import write_report

    store = store_of(path := locate(options.study))
    target = target_file(options.output or store.with_suffix(".html"), path)
    title = store.parent.name if store.stem == "study" else store.stem
    print(f"Wrote {write_report(stored_result(path), target, title=title)}")

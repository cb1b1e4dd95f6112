"""Whatever a release wrote opens whole today."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import mfbo

HERE = Path(__file__).parent
CASES = runpy.run_path(str(HERE / "cases.py"))


def files(pattern):
    paths = sorted(HERE.glob(f"format-*/{pattern}"))
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}-{path.stem}")


def recorded(path):
    return json.loads(path.with_name("record.json").read_text())[path.stem]


def test_every_case_has_a_file():
    assert {path.stem for path in HERE.glob("format-*/*.mfbo")} == set(CASES["FITS"])
    assert {path.stem for path in HERE.glob("format-*/*.db")} == set(CASES["STUDIES"])


@files("*.mfbo")
@pytest.mark.filterwarnings("ignore:.*was fitted again")
def test_an_emulator_keeps_its_runs_and_its_accuracy(path):
    case, emulator = CASES["FITS"][path.stem], mfbo.load(path)
    assert np.bincount(emulator.runs.levels.astype(int)).tolist() == list(case.counts)
    assert case.error(emulator) < 2 * recorded(path)["error"] + 2e-3


@files("*.db")
def test_an_unfinished_study_hands_out_what_was_pending_and_goes_on(path, tmp_path):
    case, before = CASES["STUDIES"][path.stem], recorded(path)
    with case.loop(shutil.copy(path, tmp_path)) as loop:
        assert CASES["facts"](loop.study.evaluations, loop.pending) == before
        wanted = len(before["told"]) + len(before["pending"]) + 2

        def stop_after_two_new_requests(result):
            if len(result.study.evaluations) >= wanted:
                raise StopIteration

        result = loop.run(callback=stop_after_two_new_requests)
    after = CASES["facts"](result.study.evaluations, [])["told"]
    assert len(after) >= wanted and result.spent <= case.budget
    assert after[: len(before["told"])] == before["told"]
    assert all(request in [run[:4] for run in after] for request in before["pending"])
    assert repr(result)

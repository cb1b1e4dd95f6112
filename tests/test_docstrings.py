import doctest
import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mfbo
from tools import docstrings, public
from tools.public import PublicName

NAMES = list(public.everything())
# An inherited example runs once.
EXAMPLES = list({name.doc: name for name in reversed(NAMES) if ">>>" in name.doc}.values())


@pytest.mark.xfail(reason="The docstrings are being written.")
def test_every_public_name_is_documented_and_typed():
    assert [f"{name.path} {fault}" for name in NAMES for fault in docstrings.faults(name)] == []


@pytest.mark.parametrize("name", EXAMPLES, ids=lambda name: name.path)
def test_a_docstring_s_example_gives_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if ".onnx" in name.doc:
        pytest.importorskip("onnxruntime")
    namespace = {"mfbo": mfbo, "np": np, "pd": pd, "stats": stats, "__name__": "__main__"}
    example = doctest.DocTestParser().get_doctest(name.doc, namespace, name.path, None, None)
    report = io.StringIO()
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    if runner.run(example, out=report.write).failed:
        pytest.fail(report.getvalue(), pytrace=False)


def careless(first: "Any", second: int, third: int) -> int:  # noqa: F821
    """Add three numbers

    Parameters
    ----------
    first
        A number.
    second
        See `other`.
    fourth
        Another.
    """


def test_each_kind_of_fault_is_found():
    assert list(docstrings.faults(PublicName(f"{__name__}.careless", careless))) == [
        "Summary does not end with a period",
        "does not describe the parameters third",
        "describes parameters that it does not take: fourth",
        "only refers elsewhere for second",
        "has no Returns section with a type and, indented under it, a description",
        "has no Examples section",
        "has Any in the type of first",
    ]

import doctest
import inspect
import io
import pkgutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mfbo
from tools import docstrings, keywords, public
from tools.public import PublicName

NAMES = list(public.everything())
# An inherited example runs once.
EXAMPLES = list({name.doc: name for name in reversed(NAMES) if ">>>" in name.doc}.values())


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


@pytest.mark.parametrize("path", keywords.COPIES)
def test_a_keyword_is_described_alike_wherever_it_is_taken(path):
    assert keywords.descriptions(path) == keywords.wanted(path), "Edit the original, and run python -m tools.keywords."


@pytest.mark.parametrize("path", [path for path in keywords.COPIES if path.islower()])
def test_a_task_s_function_takes_the_keywords_of_its_task_and_of_the_loop(path):
    taken = inspect.signature(pkgutil.resolve_name(path)).parameters
    # A simulator supplies the rest.
    supplied = {"self", "task", "space", "costs", "settings", *inspect.signature(mfbo.Simulator).parameters}
    for original in keywords.COPIES[path].originals:
        for name, parameter in inspect.signature(pkgutil.resolve_name(original)).parameters.items():
            if name not in supplied:
                assert taken[name].default in (parameter.default, parameter.empty), name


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

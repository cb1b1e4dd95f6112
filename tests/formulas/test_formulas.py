import math
import pickle

import numpy as np
import pandas as pd
import pytest

import mfbo
from mfbo.formulas import FunctionFormula, Misfit, MissingOutput, TextFormula, is_expression
from mfbo.space import Space

SPACE = Space({"span": mfbo.Real(1, 2), "metal": mfbo.Categorical(["steel", "tin"])}, named=True)
NAMES = ("lift", "drag", "v[0]", "v[1]", "v[2]", "odd name")


def evaluated(formula, shape=(3, 3)):
    """On draws whose leading axes are as long as the vector, so that a wrong axis still gives the right shape."""
    rng = np.random.default_rng(0)
    outputs, values = rng.normal(size=(*shape, len(NAMES))), SPACE.sample(shape[-1], rng)
    bound = formula.bind(NAMES, SPACE)
    samples = [
        dict(zip(NAMES, outputs[at], strict=True)) | {"v": outputs[at][2:5].copy()} | SPACE.point(values[at[-1]])
        for at in np.ndindex(shape)
    ]
    return bound.evaluate(outputs[..., [NAMES.index(name) for name in bound.reads]], values).ravel(), samples


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("drag / lift", lambda y: y["drag"] / y["lift"]),
        ("lift - 9.81 * span", lambda y: y["lift"] - 9.81 * y["span"]),
        ("span", lambda y: y["span"]),
        ("sum((v - lift)**2) * span", lambda y: sum((y["v"] - y["lift"]) ** 2) * y["span"]),
        ("max(v) - min(v[1:]) + mean(v)", lambda y: max(y["v"]) - min(y["v"][1:]) + np.mean(y["v"])),
        ("v[1] - v[-1] + max(lift, drag, 0)", lambda y: y["v"][1] - y["v"][-1] + max(y["lift"], y["drag"], 0)),
        ("drag * (metal == 'tin') - (lift > 0)", lambda y: y["drag"] * (y["metal"] == "tin") - (y["lift"] > 0)),
        ("pi * y['odd name']", lambda y: math.pi * y["odd name"]),
        ("sqrt(lift)", lambda y: math.sqrt(y["lift"]) if y["lift"] > 0 else math.nan),
    ],
)
def test_text_means_what_python_would(text, meaning):
    results, samples = evaluated(pickle.loads(pickle.dumps(TextFormula(text))))
    np.testing.assert_allclose(results, [meaning(sample) for sample in samples])


def in_place(y):
    y["v"] -= 1
    return (y["v"] ** 2).sum(axis=-1)


@pytest.mark.parametrize(
    "function",
    [
        lambda y: y["drag"] / y["lift"] + y["span"],
        lambda y: np.sum(y["v"] ** 2),
        lambda y: (y["v"] ** 2).sum(axis=0),
        lambda y: y["v"][0],
        lambda y: y["lift"] - y["v"].mean(),
        lambda y: y["lift"] + np.max(y["v"]),
        lambda y: y["lift"] / len(y["v"]),
        lambda y: (y["v"] * y["lift"]).sum(axis=-1),
        lambda y: y["v"][..., 0] + 9 * np.any(y["v"] > 1.2),
        lambda y: y["lift"] if y["drag"] > 0 else y["odd name"],
        lambda y: math.hypot(y["lift"], y["drag"]) * {"steel": 7.8, "tin": 7.3}[y["metal"]],
        lambda y: (lambda lift, drag, **rest: lift * drag)(**y),
        in_place,
    ],
)
@pytest.mark.parametrize("shape", [(3, 3), (4, 7), (5,)])
def test_a_function_means_what_it_gives_for_one_sample(function, shape):
    results, samples = evaluated(FunctionFormula(function, "f"), shape)
    np.testing.assert_allclose(results, [function(sample) for sample in samples])


def test_a_vectorised_function_is_called_a_few_times():
    calls = []
    bound = FunctionFormula(lambda y: calls.append(1) or y["v"].sum(axis=-1), "f").bind(NAMES, SPACE)
    calls.clear()
    bound.evaluate(np.random.default_rng(0).random((30, 50, 3)), np.ones((50, 2)))
    assert len(calls) < 10
    assert bound.reads == ("v[0]", "v[1]", "v[2]")


@pytest.mark.parametrize("root", [math.sqrt, np.sqrt, lambda value: float(value) ** 0.5])
@pytest.mark.parametrize("shape", [(4, 5), (20,)])
def test_where_a_function_is_undefined_it_is_nan(root, shape):
    results, samples = evaluated(FunctionFormula(lambda y: root(y["lift"]), "f"), shape)
    assert np.isnan(results).tolist() == [sample["lift"] < 0 for sample in samples]


def test_a_branch_that_only_a_run_takes_is_seen():
    formula = FunctionFormula(lambda y: y["drag"] if 41 < y["lift"] < 42 else 0.0, "f")
    assert "drag" in formula.bind(NAMES, SPACE, [(np.full(6, 41.5), np.ones(2))]).reads


def test_misfit_is_the_root_mean_square_of_weighted_residuals():
    results, samples = evaluated(Misfit({"v": [1, 2, 3], "lift": 4}, weights={"v": [1, 0, 2]}))
    expected = [((y["v"][0] - 1) ** 2 + (2 * y["v"][2] - 6) ** 2 + (y["lift"] - 4) ** 2) / 4 for y in samples]
    np.testing.assert_allclose(results**2, expected)
    results, samples = evaluated(Misfit(pd.DataFrame({"drag": [1.0, 3.0]})))
    np.testing.assert_allclose(results**2, [(y["drag"] - 2) ** 2 + 1 for y in samples])


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: TextFormula("darg / lift"), MissingOutput, "Did you mean 'drag'"),
        (lambda: FunctionFormula(lambda y: y["darg"], "f"), MissingOutput, "Did you mean 'drag'"),
        (lambda: Misfit({"v": [1, 2]}), MissingOutput, "has 2 values, but the simulator gives 3"),
        (lambda: TextFormula("v - lift"), ValueError, "a vector of 3 numbers"),
        (lambda: TextFormula("lift ^ 2"), ValueError, "not allowed"),
        (lambda: TextFormula("lift * open('f')"), ValueError, "not"),
        (lambda: TextFormula("lift * (metal == 'stel')"), ValueError, "Did you mean 'steel'"),
        (lambda: FunctionFormula(lambda y: y["v"], "f"), TypeError, "must return one number"),
        (lambda: FunctionFormula(lambda y: sum(y["v"] - [1, 2]), "f"), ValueError, "raised by the formula 'f'"),
        (lambda: Misfit({"v": [1, 2, 3]}, weights=[1, 2]), ValueError, "one for each of the 3"),
        (lambda: Misfit({"v": [1, 2, 3]}, weights=0), ValueError, "all zero"),
    ],
)
def test_a_mistake_is_named(make, error, words):
    with pytest.raises(error, match=words):
        evaluated(make(), (2,))


def test_names_are_not_expressions():
    assert [is_expression(text) for text in ("lift", "v[3]", "odd name", "2 * lift")] == [False, False, False, True]

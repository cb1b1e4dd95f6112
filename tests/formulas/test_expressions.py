import numpy as np
import pytest
from scipy.optimize import LinearConstraint

import mfbo
from mfbo.formulas.expressions import input_constraints
from mfbo.space import as_space
from mfbo.space.constraints import InputConstraints

SPACE = as_space({"a": (-1, 2), "b": mfbo.Integer(0, 3), "skin": mfbo.Categorical(["steel", "wood"])})


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("0.2 <= (a - 2 * b) / 3 + 1 <= 1", lambda a, b, skin: 0.2 <= (a - 2 * b) / 3 + 1 <= 1),
        ("b < 2", lambda a, b, skin: b < 2),
        ("b > 0", lambda a, b, skin: b > 0),
        ("b == 2", lambda a, b, skin: b == 2),
        ("b != 2", lambda a, b, skin: b != 2),
        ("a * b + -a**2 >= cos(pi)", lambda a, b, skin: a * b - a**2 >= -1),
        ("sqrt(a) <= max(b, 1)", lambda a, b, skin: 0 <= a <= max(b, 1) ** 2),
        ("not (skin == 'wood' and b % 2 == 1)", lambda a, b, skin: skin != "wood" or b % 2 == 0),
        ("a <= 9**9**9**9", lambda a, b, skin: True),
    ],
)
def test_a_formula_allows_what_it_says(text, meant):
    values = SPACE.sample(100, np.random.default_rng(0))
    allowed = InputConstraints(SPACE, input_constraints(text, SPACE)).allow(values)
    assert allowed.tolist() == [meant(**SPACE.point(row)) for row in values]


def test_a_linear_formula_keeps_its_exact_slopes():
    (constraint,) = input_constraints("0.1 * a + 1e9 <= 3 * b", SPACE)
    assert isinstance(constraint, LinearConstraint)
    assert (constraint.A.tolist(), constraint.ub.tolist()) == ([[0.1, -3, 0]], [-1e9])


@pytest.mark.parametrize(
    "text",
    ["print(1) < 1", "a.real < 1", "[a] < 1", "a ^ 2 < 1", "a + b", "a = 1", "skin * 2 < 1", "skin == 'oak'"]
    + ["sqrt(a, b) < 1", "a" + "+a" * 900 + "<1", "-" * 900 + "a<1"],
    ids=lambda text: text[:20],
)
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError):
        input_constraints(text, SPACE)

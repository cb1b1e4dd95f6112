import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import mfbo
from mfbo.space import as_space

MIXED = {
    "length": (-2, 3),
    "rate": mfbo.Real(1e-6, 1, log=True),
    "blades": mfbo.Integer(2, 5),
    "metal": mfbo.Categorical(["steel", "brass", 7]),
    "load": stats.norm(10, 2),
    "gravity": 9.81,
}


@pytest.mark.parametrize("definition", [MIXED, list(MIXED.values()), [(0.1, 0.7), (-1e9, 1e9)]])
def test_points_survive_the_round_trip_and_stay_inside(definition):
    space = as_space(definition)
    unit = np.vstack([np.random.default_rng(0).random((50, space.dim)), np.zeros(space.dim), np.ones(space.dim)])
    values = space.from_unit(unit)
    assert space.contains(values).all()
    np.testing.assert_array_equal(space.parse(space.points(values)), values)
    np.testing.assert_array_equal(space.parse(space.point(values[3])), values[[3]])
    np.testing.assert_allclose(space.from_unit(space.to_unit(values[:50])), values[:50], rtol=1e-9)


def test_a_named_point_has_python_types():
    space = as_space(MIXED)
    point = space.point(space.from_unit(np.full((1, 6), 0.5))[0])
    assert point == {
        "length": 0.5,
        "rate": pytest.approx(1e-3),
        "blades": 4,
        "metal": "brass",
        "load": 10,
        "gravity": 9.81,
    }
    assert type(point["blades"]) is int


def test_whole_numbers_are_equally_likely_at_the_ends():
    values = as_space([mfbo.Integer(1, 4)]).from_unit((np.arange(400)[:, None] + 0.5) / 400)
    assert np.unique(values, return_counts=True)[1].tolist() == [100] * 4


def test_scipy_bounds_are_a_space():
    assert as_space(optimize.Bounds([0, 1], [2, 3])).variables == (mfbo.Real(0, 2), mfbo.Real(1, 3))


def test_a_pool_keeps_labels_and_tells_equal_rows_apart():
    pool = mfbo.Pool(pd.DataFrame({"size": [1.0, 1.0, 3.0], "kind": ["a", "a", "b"]}, index=["p", "q", "r"]))
    assert [pool.point(row).name for row in pool.rows] == ["p", "q", "r"]
    assert pool.contains(pool.parse({"size": [3.0, 2.0], "kind": ["b", "b"]})).tolist() == [True, False]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: as_space({"twist": (5, -5)}), "twist.*reversed"),
        (lambda: as_space([(0, np.inf)]), "finite"),
        (lambda: as_space((0, 1)), r"\[\(low, high\)\]"),
        (lambda: as_space([]), "nothing to vary"),
        (lambda: as_space({"metal": ["steel", "brass"]}), "Categorical"),
        (lambda: as_space([stats.norm]), "frozen"),
        (lambda: as_space([stats.norm(0, -1)]), "invalid"),
        (lambda: as_space(pd.DataFrame({"a": [1]})), "Pool"),
        (lambda: mfbo.Real(0, 1, log=True), "positive"),
        (lambda: mfbo.Integer(0.5, 3), "whole"),
        (lambda: mfbo.Categorical(["a", "a"]), "repeats"),
        (lambda: mfbo.Pool(pd.DataFrame({"a": [1, np.nan]})), "row 1, column 'a'"),
        (lambda: mfbo.Pool(pd.DataFrame({"a": [1, 2]}, index=[0, 0])), "repeats"),
        (lambda: as_space(MIXED).parse({"length": 1}), "'rate' is missing"),
        (lambda: as_space([(0, 1)] * 2).parse(np.zeros((4, 3))), r"\(n, 2\)"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mfbo.Pool(pd.DataFrame({"a": range(900), "tag": [f"t{k}" for k in range(900)]})), "set_index.'tag'"),
        (lambda: mfbo.Pool(pd.DataFrame({"made": pd.date_range("2020", periods=500)})), "'made' has 500"),
        (lambda: mfbo.Pool(pd.DataFrame({"lot": [f"t{k // 3}" for k in range(6000)]})), "'lot' has 2,000"),
        (lambda: as_space({"a": (0, 1), "part": mfbo.Categorical(range(50_000))}), "'part' has 50,000"),
        (lambda: as_space([mfbo.Categorical(range(count)) for count in (400, 500, 300)]), "'x1' has 500"),
    ],
)
def test_too_many_categories_are_refused_by_name(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_point_by_name_may_leave_out_a_fixed_input():
    space = as_space({"albedo": 0.2, "tilt": (0, 80)})
    for x in ({"tilt": 30}, pd.Series({"tilt": 30}), pd.DataFrame({"tilt": [30]}), [{"tilt": 30}]):
        assert space.parse(x).tolist() == [[0.2, 30]]
    assert space.parse({"tilt": [10, 20]}).tolist() == [[0.2, 10], [0.2, 20]]
    with pytest.raises(ValueError, match="held at 0.2"):
        space.parse({"tilt": 30, "albedo": 0.3})
    with pytest.raises(ValueError, match="'tilt' is missing"):
        space.parse({"albedo": 0.2})

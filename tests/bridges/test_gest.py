from copy import deepcopy

import numpy as np
import pandas as pd
import pytest

import mfbo

VOCS = pytest.importorskip("gest_api.vocs").VOCS


@pytest.fixture
def generator():
    from mfbo.bridges.gest import Generator

    def make(budget=24, vocs=None, **options):
        problem = {
            "variables": {"x": [0, 1], "mesh": {64, 8}},
            "objectives": {"lift": "MAXIMIZE"},
            "constraints": {"load": ["LESS_THAN", 0.6]},
            "constants": {"mach": 0.3},
        }
        options = {"fidelity": "mesh", "costs": {8: 1, 64: 3}, "seed": 0} | options
        return Generator(VOCS(**problem | (vocs or {})), budget=budget, **options)

    return make


def evaluated(points):
    return [point | {"lift": point["x"] + 1 / point["mesh"], "load": point["x"], "sim_time": 1} for point in points]


def test_it_finds_the_constrained_optimum_within_the_budget(generator):
    driven = generator()
    first = driven.suggest(3)
    assert [sorted(point) for point in first] == [["_id", "mach", "mesh", "x"]] * 3
    driven.ingest(evaluated(first[::-1]))
    while points := driven.suggest():
        driven.ingest(evaluated(points))
    assert 0.55 < driven.result().x["x"] < 0.6
    assert driven.result().spent <= 24
    with pytest.raises(ValueError, match="Only 0 of the 2"):
        driven.suggest(2)


def test_a_refused_batch_is_not_lost(generator):
    driven = generator(budget=6)
    with pytest.raises(ValueError, match="of the 50 points"):
        driven.suggest(50)
    assert driven.suggest(1)[0]["_id"] == 0


def test_failures_points_from_elsewhere_and_unknown_ids(generator):
    driven = generator()
    points = evaluated(driven.suggest(3))
    del points[2]["_id"]
    driven.ingest([points[0] | {"lift": np.nan}, points[1] | {"xopt_error": True}, points[2]])
    driven.ingest([points[0], *evaluated([{"x": 0.5, "mesh": 64}])])
    history = driven.result().history
    assert history["run_status"].tolist() == ["ok", "failed", "failed", "ok"]
    assert (history["run_origin"][0], driven.result().x) == ("data", {"x": 0.5})
    with pytest.raises(ValueError, match="never suggested"):
        driven.ingest([points[0] | {"_id": 99}])


def test_a_copy_with_a_store_works_and_resumes(generator, tmp_path):
    copied = deepcopy(generator(store=tmp_path / "study.db"))
    points = copied.suggest(2)
    copied.ingest(evaluated(points[:1]))
    copied.finalize()
    assert generator(store=tmp_path / "study.db").suggest(1) == points[1:]


def test_reopening_keeps_the_runs_that_were_given_and_takes_none_twice(generator, tmp_path):
    given = evaluated([{"x": x, "mesh": 64} for x in (0.1, 0.5, 0.9)]) + [{"x": 0.7, "mesh": 8}]
    for count in (2, 4, 0, 4):
        opened = generator(store=tmp_path / "study.db")
        opened.ingest(given[:count])
        opened.finalize()
    result = generator(store=tmp_path / "study.db").result()
    assert (sorted(result.history["x"]), result.x) == ([0.1, 0.5, 0.7, 0.9], {"x": 0.5})


def test_a_table_from_xopt_adds_only_what_is_new(generator):
    driven = generator()
    points = evaluated(driven.suggest(3))
    driven.ingest(points[:1])
    elsewhere = evaluated([{"x": 0.25, "mesh": 64, "_id": 2}, {"x": 0.35, "mesh": 8, "_id": 70}])
    driven.add_data(None)
    driven.add_data(pd.DataFrame(points[:2] + elsewhere))
    history = driven.result().history
    assert sorted(history.query("run_origin == 'data'")["x"]) == [0.25, 0.35]
    assert (len(history), [request.id for request in driven.loop.pending]) == (4, [2])


def test_what_was_run_is_stored_or_refused_and_the_rest_of_the_batch_is_kept(generator):
    driven = generator()
    points = evaluated(driven.suggest(3))
    for edit, named in (({"mesh": 72 - points[0]["mesh"]}, "mesh"), ({"mach": 0.8}, "mach")):
        with pytest.raises(ValueError, match=named):
            driven.ingest([points[0] | edit, points[1] | {"x": 0.125}])
    with pytest.raises(ValueError, match="mach"):
        driven.ingest(evaluated([{"x": 0.5, "mesh": 8, "mach": 0.8}]))
    assert driven.result().history["x"].tolist() == [0.125]


def test_a_store_refuses_other_constants(generator, tmp_path):
    first = generator(store=tmp_path / "study.db")
    first.ingest(evaluated(first.suggest(1)))
    first.finalize()
    with pytest.raises(mfbo.StoreError, match="mach"):
        generator(store=tmp_path / "study.db", vocs={"constants": {"mach": 0.8}})


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"fidelity": "grid"}, "grid"),
        ({"costs": [1, 3]}, "dict"),
        ({"vocs": {"objectives": {}}}, "objectives"),
        ({"vocs": {"variables": {"x": "contextual", "mesh": {8, 64}}}}, "contextual"),
    ],
)
def test_mistakes_are_refused(generator, options, named):
    with pytest.raises((ValueError, TypeError), match=named):
        generator(**options)

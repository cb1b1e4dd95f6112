"""Against libEnsemble itself."""

import numpy as np
import pytest

libensemble = pytest.importorskip("libensemble")

from gest_api.vocs import VOCS  # noqa: E402
from libensemble import specs  # noqa: E402
from libensemble.alloc_funcs.start_only_persistent import only_persistent_gens  # noqa: E402

from mfbo.bridges.gest import Generator  # noqa: E402
from mfbo.bridges.libensemble import ensemble_specs  # noqa: E402

PROBLEM = {"variables": {"x": [0, 1], "mesh": {8, 64}}, "objectives": {"drag": "MINIMIZE"}}
QUIET = {"comms": "threads", "disable_log_files": True, "disable_resource_manager": True}


@pytest.fixture
def generator(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(budget=20, problem=None, **options):
        options |= {"fidelity": "mesh", "costs": {8: 1, 64: 3}, "seed": 0, "store": "study.db"}
        return Generator(VOCS(**PROBLEM | (problem or {})), budget=budget, **options)

    return make


def solver(point):
    """It gives nothing at the upper end, and its `load` is truly zero."""
    return {} if point["x"] > 0.75 else {"drag": 5 + (point["x"] - 0.3) ** 2 + 1 / point["mesh"], "load": 0.0}


def assert_holds_every_run(result, history):
    ended = history[history["sim_ended"]]
    assert sorted(result.history["x"]) == sorted(ended["x"])
    failed = result.history["run_status"] == "failed"
    assert failed.any() and (failed == (result.history["x"] > 0.75)).all()


def test_with_our_specs_the_budget_ends_the_ensemble_and_every_run_is_stored(generator):
    problem = {"constraints": {"load": ["LESS_THAN", 1]}}
    earlier = None
    for budget in (14, 24):
        driven = generator(budget, problem)
        history, _, _ = libensemble.Ensemble(**ensemble_specs(driven, solver, 3, **QUIET), H0=earlier).run()
        assert_holds_every_run(driven.result(), history)
        assert budget - 3 < driven.result().spent <= budget
        earlier = history
    assert 5 < driven.result().fun < 5.1


def test_with_its_own_specs_a_zero_is_no_optimum_and_the_last_batch_can_be_recovered(generator, caplog):
    driven = generator(40)
    history, _, _ = libensemble.Ensemble(
        specs.SimSpecs(simulator=solver, vocs=driven.vocs),
        specs.GenSpecs(generator=driven, vocs=driven.vocs, batch_size=3),
        specs.ExitCriteria(sim_max=9),
        specs.LibeSpecs(nworkers=4, **QUIET),
        specs.AllocSpecs(alloc_f=only_persistent_gens),
    ).run()
    assert "3 suggested points were never ingested" in caplog.text
    reopened = generator(40)
    reopened.add_data(history)
    assert_holds_every_run(reopened.result(), history)
    assert not reopened.loop.pending


def test_a_zero_for_a_constraint_is_refused_unless_zeros_are_trusted(generator):
    driven = generator(problem={"constraints": {"load": ["LESS_THAN", 1]}})
    (point,) = driven.suggest(1)
    result = {name: np.array(value)[()] for name, value in (point | {"drag": 1.0, "load": 0.0}).items()}
    with pytest.raises(ValueError, match="'load' is exactly 0"):
        driven.ingest([result])
    driven.trust_zeros = True
    driven.ingest([result])
    assert driven.result().history["load"].tolist() == [0]

from dataclasses import dataclass

import numpy as np
import pytest

import mfbo


@dataclass
class Crossing(mfbo.tasks.SequentialDesign):
    threshold: float
    output: str | None = None

    def gain(self, look):
        return look.log_share + np.log(look.std) - 0.5 * ((look.mean - self.threshold) / (look.std + 0.02)) ** 2


def outputs(x, cells):
    return {"other": np.cos(9 * x[0]), "height": np.sin(2 * x[0]) + x[0] / cells**2}


SIMULATOR = mfbo.Simulator(outputs, fidelities=[2, 100], costs=[1, 4])


def run(task, callback=None, **options):
    options = {"budget": 36, "seed": 0, "model": mfbo.models.CoKriging(restarts=1)} | options
    return mfbo.Loop(task, [(0, 1)], SIMULATOR, **options).run(SIMULATOR, callback=callback)


def test_runs_go_where_the_gain_is_for_the_named_output():
    result = run(Crossing(0.5, "height"))
    searched = result.history.query("run_origin == 'search'")
    assert 32 < result.spent <= 36
    assert searched["x0"].median() == pytest.approx(np.pi / 12, abs=0.05)
    assert result.cost_by_fidelity[100] >= 0.3 * result.spent


def test_a_store_resumes_it_and_notices_a_new_setting(tmp_path):
    store = tmp_path / "crossing.db"
    run(Crossing(0.5, "height"), store=store, callback=stop_after_ten)
    assert run(Crossing(0.5, "height"), store=store).history.equals(run(Crossing(0.5, "height")).history)
    assert run(Crossing(0.7, "height"), store=store).changes == ["threshold was 0.5, and is now 0.7"]


def stop_after_ten(result):
    if len(result.history) == 10:
        raise StopIteration


@pytest.mark.parametrize("output", [None, "hieght"])
def test_one_of_several_outputs_must_be_named(output):
    with pytest.raises(mfbo.SimulatorError, match="height"):
        run(Crossing(0.5, output))


def test_an_acquisition_is_refused_rather_than_ignored():
    with pytest.raises(ValueError, match="takes no acquisition"):
        run(Crossing(0.5, "height"), acquisition="entropy")

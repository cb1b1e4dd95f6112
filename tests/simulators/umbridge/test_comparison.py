"""A server ignores a `fidelity_key` that its model does not read."""

import numpy as np
import pytest

import mfbo

TASKS = {
    "minimize": mfbo.minimize,
    "emulate": mfbo.emulate,
    "integrate": mfbo.integrate,
    "calibrate": lambda *problem, **options: mfbo.calibrate(*problem, observed=0.5, noise_std=0.1, **options),
}


def hull(x, config):
    return [np.sin(6 * x[0]) + 0.1 * x[0] / config.get("fidelity", 1)]


def levels(served, **options):
    return mfbo.Simulator(mfbo.UMBridge(served.url, **options), [1, 4], fidelities=[1, 7])


@pytest.mark.parametrize("task", TASKS)
def test_an_ignored_key_stops_the_study_early(serve, task):
    served = serve(hull)
    with pytest.raises(mfbo.SimulatorError, match="ignore fidelity_key='level'") as caught:
        TASKS[task](levels(served), [(0, 1)], budget=60, seed=0)
    history = caught.value.result.history
    assert len(history) == len(served.calls)
    assert (history["run_fidelity"] == 7).sum() <= 5


def test_levels_with_their_own_config_and_a_continuous_fidelity_are_compared_too(serve):
    url = serve(hull).url
    separate = mfbo.Simulator([mfbo.UMBridge(url, config={"mesh": mesh}) for mesh in (1, 7)], [1, 4])
    continuous = mfbo.Simulator(mfbo.UMBridge(url), lambda mesh: mesh, fidelities=mfbo.Real(1, 4))
    for simulator in (separate, continuous):
        with pytest.raises(mfbo.SimulatorError, match="the same answers"):
            mfbo.minimize(simulator, [(0, 1)], budget=60, seed=0, workers=2)


def test_levels_that_differ_cost_one_cheap_run(serve):
    result = mfbo.minimize(levels(serve(hull), fidelity_key="fidelity"), [(0, 1)], budget=20, seed=0)
    assert result.history.query("run_origin == 'compare'")["run_fidelity"].tolist() == [1]
    assert result.spent <= 20


def test_whole_numbers_prove_nothing_and_the_comparison_can_be_declined(serve):
    counts = serve(lambda x, config: [round(50 * x[0])])
    for simulator in (levels(counts), levels(serve(hull), compare_levels=False)):
        history = mfbo.emulate(simulator, [(0, 1)], budget=24, seed=0).history
        assert (history["run_fidelity"] == 7).sum() >= 2
    assert "compare" not in set(history["run_origin"])

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mfbo
from mfbo.acquisition.variance import VarianceFall

QUICK = {"model": mfbo.models.CoKriging(restarts=1), "seed": 0}
GRID = np.linspace(0, 1, 101)


def fine(x):
    return np.sin(14 * x[0]) + x[0]


def coarse(x):
    return 0.5 * np.sin(14 * x[0]) + 2


PAIR = mfbo.Simulator([coarse, fine], [0.1, 1])


def error(result, grid=GRID):
    return np.sqrt(np.mean((result.emulator.predict(grid).mean - fine([grid])) ** 2))


def test_a_batch_gives_the_fall_in_variance_that_conditioning_does():
    xs = [np.linspace(0, 1, 6), np.array([0.1, 0.5, 0.8])]
    data = mfbo.Data.from_arrays(xs, [coarse([xs[0]]), fine([xs[1]])])
    posterior = mfbo.fit(data, QUICK["model"], noise=0.05).fit.outputs[0]
    x, levels = np.array([[0.3], [0.7], [0.35], [0.95]]), np.array([0.0, 0, 1, 1])
    batch, falls = VarianceFall([posterior], x, levels, GRID[:, None], 1, np.zeros(1)), []
    for row in (0, 3, 2):
        falls.append(np.exp(batch.log_gains()[row]))
        batch.take(row)
    after = posterior.condition(x[[0, 3, 2]], levels[[0, 3, 2]])
    expected = (posterior.moments(GRID[:, None], 1)[1] - after.moments(GRID[:, None], 1)[1]).mean()
    assert sum(falls) == pytest.approx(expected, rel=1e-4)


def test_it_beats_twice_the_cost_at_the_target_alone():
    # Enough waves that twelve runs do not already resolve them.
    simulator = mfbo.Simulator([lambda x: coarse(2 * x), lambda x: fine(2 * x)], [0.1, 1])
    result, design = mfbo.emulate(simulator, [(0, 1)], budget=6, seed=0), np.linspace(0, 1, 12)
    alone = mfbo.fit(mfbo.Data.from_arrays([design], [fine([2 * design])]))
    ours, theirs = (np.linalg.norm(own.predict(GRID).mean - fine([2 * GRID])) for own in (result.emulator, alone))
    assert ours < theirs
    assert 5.9 < result.spent <= 6 + 1e-9 and result.stop_reason == "the budget is spent"


@pytest.mark.parametrize("wanted", [{"accuracy": 0.01}, {"relative_accuracy": 0.015}])
def test_it_stops_at_an_accuracy_that_is_real(wanted):
    result = mfbo.emulate(PAIR, [(0, 1)], budget=1e6, **wanted, **QUICK)
    assert result.stop_reason == "the accuracy was reached" and result.spent < 30
    assert error(result) < 0.011 and result.error < 0.012


def test_noise_is_not_mistaken_for_accuracy():
    def noisy(x, seed):
        return np.sin(6 * x[0]) + np.random.default_rng(seed).normal(0, 0.1)

    result = mfbo.emulate(mfbo.Simulator(noisy, costs=1, stochastic=True), [(0, 1)], budget=150, accuracy=0.05, **QUICK)
    assert result.stop_reason == "the accuracy was reached" and result.history.x0.duplicated().sum() >= 4
    assert np.sqrt(np.mean((result.emulator.predict(GRID).mean - np.sin(6 * GRID)) ** 2)) < 0.07


def test_a_useless_cheap_level_gets_little():
    result = mfbo.emulate(mfbo.Simulator([lambda x: x[0] ** 2, fine], [0.2, 1]), [(0, 1)], budget=20, **QUICK)
    assert result.cost_by_fidelity[0] <= 4 and error(result) < 0.05


def test_a_nearly_free_level_is_not_run_without_end():
    result = mfbo.emulate(mfbo.Simulator([coarse, fine], [1e-9, 1]), [(0, 1)], budget=4.5, **QUICK)
    assert len(result.history) < 400 and result.cost_by_fidelity[1] == 4


def test_outputs_in_any_units_are_all_learnt():
    def simulator(x):
        return {"large": 1e100 * np.sin(5 * x["a"]), "small": 1e-100 * np.sin(5 * x["b"]), "constant": 1.0}

    result = mfbo.emulate(simulator, {"a": (0, 1), "b": (0, 1)}, budget=40, relative_accuracy=0.05, **QUICK)
    mean = result.emulator.predict({"a": GRID, "b": GRID}).mean
    np.testing.assert_allclose(mean[:, :2] / [1e100, 1e-100], np.sin(5 * GRID)[:, None].repeat(2, 1), atol=0.1)
    assert result.stop_reason == "the accuracy was reached" and list(result.error) == ["large", "small", "constant"]


def test_only_the_outputs_asked_for_must_be_finite():
    result = mfbo.emulate(lambda x: {"a": x[0], "b": np.nan}, [(0, 1)], budget=5, outputs="a", **QUICK)
    assert result.emulator.outputs == ("a",) and (result.history.run_status == "ok").all()


def test_a_pool_is_used_up_without_repeats():
    pool = mfbo.Pool(pd.DataFrame({"x": GRID[::20]}, index=list("abcdef")))
    simulator = mfbo.Simulator([lambda row: coarse([row.x]), lambda row: fine([row.x])], [0.1, 1])
    result = mfbo.emulate(simulator, pool, budget=100, **QUICK)
    assert result.stop_reason == "every candidate has been run" and result.cost_by_fidelity[1] == 6
    assert not result.history.duplicated(["run_label", "run_fidelity"]).any()


def test_runs_follow_a_distribution_and_stay_out_of_its_tails():
    result = mfbo.emulate(fine, [stats.norm(0.5, 0.1)], budget=12, **QUICK)
    assert result.history.x0.between(0.17, 0.83).all() and error(result, GRID[30:70]) < 0.01


def test_input_constraints_bind_every_run():
    result = mfbo.emulate(fine, [(0, 1)], budget=10, input_constraints=lambda x: bool(x[0] < 0.5), **QUICK)
    assert result.history.x0.max() < 0.5 and error(result, GRID[:50]) < 0.03


@pytest.mark.parametrize("answer", [np.nan, -999, 1e10])
def test_a_region_that_fails_is_left_and_does_not_count(answer):
    result = mfbo.emulate(lambda x: fine(x) if x[0] < 0.7 else answer, [(0, 1)], budget=40, accuracy=0.03, **QUICK)
    assert result.stop_reason == "the accuracy was reached" and error(result, GRID[:65]) < 0.03
    assert 0 < (result.history.run_status == "failed").sum() <= 7


def test_pending_runs_are_kept_apart():
    loop = mfbo.Loop(mfbo.tasks.Emulate(), [(0, 1)], costs=[1], budget=20, **QUICK)
    for _ in range(4):
        loop.tell(request := loop.ask(), fine(request.x))
    assert np.diff(np.sort([loop.ask().x[0] for _ in range(5)])).min() > 0.03


def test_measured_costs():
    levels = [lambda x: mfbo.Outcome(coarse(x), cost=0.1), lambda x: mfbo.Outcome(fine(x), cost=1 + x[0] / 10)]
    result = mfbo.emulate(mfbo.Simulator(levels, "returned"), [(0, 1)], budget=9, **QUICK)
    assert 8 < result.spent < 9.1 and error(result) < 0.05


def test_a_continuous_fidelity():
    simulator = mfbo.Simulator(
        lambda x, s: fine(x) + (1 - s) ** 2 * x[0], fidelities=mfbo.Real(0, 1), costs=lambda s: 0.05 + s**2
    )
    result = mfbo.emulate(simulator, [(0, 1)], budget=7, **QUICK)
    assert result.spent <= 7 and error(result) < 0.05


def test_runs_already_made_are_built_on():
    data = mfbo.Data.from_arrays([GRID[:50:4]], [fine([GRID[:50:4]])])
    history = mfbo.emulate(fine, [(0, 1)], budget=4, data=data, **QUICK).history
    assert history.x0[history.run_origin != "data"].min() > 0.5


def test_an_acquisition_of_ones_own_is_followed():
    history = mfbo.emulate(fine, [(0, 1)], budget=7, acquisition=lambda look: look.x[:, 0], **QUICK).history
    assert history.x0[history.run_origin == "search"].min() > 0.95


@pytest.mark.parametrize(
    "wrong", [{"accuracy": -1}, {"relative_accuracy": 5}, {"outputs": []}, {"acquisition": "improvement"}]
)
def test_wrong_arguments_are_refused_before_any_run(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        mfbo.emulate(pytest.fail, [(0, 1)], budget=5, **wrong)


def test_a_curve_is_learnt_and_reported_as_one_thing():
    times = np.linspace(0, 3, 60)

    def simulator(x):
        return {"volts": times * np.exp(-(0.5 + x[0]) * times), "mass": 1e3 * x[0] ** 2}

    result = mfbo.emulate(simulator, [(0, 1)], budget=30, relative_accuracy=0.05, seed=0)
    truth = np.array([simulator([x])["volts"] for x in GRID])
    missed = result.emulator.predict(GRID).mean[:, :60] - truth
    assert result.stop_reason == "the accuracy was reached"
    assert np.sqrt(np.mean(missed**2)) < 0.05 * np.sqrt(truth.var(axis=0).mean())
    assert list(result.answer()) == ["error in volts[0] to volts[59]", "error in mass"]

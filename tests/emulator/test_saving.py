import json
import os
from pathlib import Path

import GPy
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mfbo
from mfbo.emulator import saving

QUICK = mfbo.models.CoKriging(restarts=1)
X = np.linspace(0.1, 0.9, 7)


def reloaded(emulator, folder, **options):
    emulator.save(folder / "saved")
    assert os.listdir(folder) == ["saved"]
    return mfbo.load(folder / "saved", **options)


def assert_alike(first, second, x, fidelity=None):
    one, other = first.predict(x, fidelity), second.predict(x, fidelity)
    np.testing.assert_allclose([other.mean, *other.interval()], [one.mean, *one.interval()], rtol=1e-7, atol=1e-9)


def rewritten(path, **changes):
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes()) | changes.pop("header", {})
    np.savez(path, **arrays | changes | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})


def test_every_model_comes_back(each_emulator, points, tmp_path):
    loaded = reloaded(each_emulator, tmp_path)
    for fidelity in ("coarse", "fine"):
        assert_alike(each_emulator, loaded, points, fidelity)
    assert repr(loaded) == repr(each_emulator)


@pytest.mark.filterwarnings("ignore:.*was fitted again")
def test_a_file_of_the_first_format_still_loads():
    # Fitted to sin(5 x) plus 1 for "delta", and at "coarse" to 0.8 times that.
    emulator = mfbo.load(Path(__file__).with_name("format_1.mfbo"))
    np.testing.assert_allclose(emulator.predict({"x": X, "wing": "delta"}).mean, np.sin(5 * X) + 1, atol=0.02)


def test_spaces_and_fidelities_of_every_kind_come_back(tmp_path):
    law = stats.rv_histogram(([1, 2], [0, 0.5, 1]))()
    space = {"a": mfbo.Real(0.01, 1, log=True), "b": mfbo.Categorical(["p", 2]), "c": stats.norm(), "d": law, "e": 3}
    simulator = mfbo.Simulator(lambda x, n: x["a"] + x["d"] / n, fidelities=mfbo.Integer(4, 64), costs=float)
    emulator = mfbo.emulate(simulator, space, budget=200, max_runs=10, seed=0, model=QUICK).emulator
    assert_alike(emulator, reloaded(emulator, tmp_path), {"a": X, "b": 2, "c": X, "d": X, "e": 3}, 16)


def test_noise_that_was_declared_stays_out_of_the_intervals(tmp_path):
    simulator = mfbo.Simulator(
        [lambda x, seed: x[0] + np.random.default_rng(seed).normal(0, 0.1)], [1], stochastic=True
    )
    emulator = mfbo.emulate(simulator, [(0, 1)], budget=12, seed=0, model=QUICK).emulator
    assert_alike(emulator, reloaded(emulator, tmp_path), X)


def test_a_pool_comes_back(tmp_path):
    frame = pd.DataFrame({"x": X, "kind": list("abababa")})
    emulator = mfbo.emulate(lambda row: row.x**2, mfbo.Pool(frame), budget=4, seed=0, model=QUICK).emulator
    loaded = reloaded(emulator, tmp_path)
    assert_alike(emulator, loaded, frame)
    assert loaded.cross_validate().rmse == emulator.cross_validate().rmse


@pytest.mark.parametrize(
    "constrain", [lambda p: None, lambda p: p.fix(0.3), lambda p: p.constrain_bounded(0.1, 2, False)]
)
def test_a_gpy_kernel_comes_back(constrain, tmp_path):
    kernel = GPy.kern.RBF(1) + GPy.kern.Linear(1)
    constrain(kernel.rbf.lengthscale)
    emulator = mfbo.fit(mfbo.Data.from_arrays([X], [np.sin(5 * X)]), mfbo.models.CoKriging(kernel, restarts=1))
    assert_alike(emulator, reloaded(emulator, tmp_path), X + 0.05)


def test_a_users_own_model_is_given_again(tmp_path):
    class Own(mfbo.models.CoKriging):
        pass

    emulator = mfbo.fit(mfbo.Data.from_arrays([X], [np.sin(5 * X)]), Own("rbf"))
    assert_alike(emulator, reloaded(emulator, tmp_path, model=Own("rbf")), X + 0.05)
    with pytest.raises(ValueError, match=r"model=Own\("):
        mfbo.load(tmp_path / "saved")
    with pytest.warns(UserWarning, match="fitted again"):
        mfbo.load(tmp_path / "saved", Own("matern32"))


@pytest.mark.parametrize(
    "changes", [{"header": {"state": {}}}, {"header": {"state": {"outputs": [7]}}}, {"predictions": np.ones((2, 1, 8))}]
)
def test_a_fit_that_cannot_be_reproduced_is_made_again(changes, tmp_path):
    emulator = mfbo.fit(mfbo.Data.from_arrays([X], [np.sin(5 * X)]), QUICK, noise=0.05)
    emulator.save(path := tmp_path / "saved.npz")
    rewritten(path, **changes)
    before = path.read_bytes()
    with pytest.warns(UserWarning, match="fitted again to its 7 runs"):
        loaded = mfbo.load(path)
    assert_alike(emulator, loaded, X + 0.05)
    assert "fitted again" in repr(loaded) and path.read_bytes() == before
    loaded.save(path)
    assert "fitted again" not in repr(mfbo.load(path))


def test_only_an_emulator_or_an_empty_file_is_replaced(emulator, tmp_path):
    result = mfbo.minimize(lambda x: x[0], [(0, 1)], budget=2, seed=0, store=tmp_path / "store.mfbo")
    result.history.to_csv(tmp_path / "runs.csv")
    np.savez(tmp_path / "runs.npz", header=X)
    (tmp_path / "link").symlink_to(tmp_path / "store.mfbo")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for name in ("store.mfbo", "runs.csv", "runs.npz", "link"):
        with pytest.raises(ValueError, match="not a saved emulator"):
            emulator.save(tmp_path / name)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    (tmp_path / "saved").touch()
    result.emulator.save(tmp_path / "saved")
    emulator.save(tmp_path / "saved")
    assert len(mfbo.load(tmp_path / "saved").training) == len(emulator.training)


def test_a_failed_save_leaves_the_old_file(emulator, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    emulator.save(tmp_path / "saved")
    old = (tmp_path / "saved").read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        emulator.save(tmp_path / "saved")
    assert os.listdir(tmp_path) == ["saved"] and (tmp_path / "saved").read_bytes() == old


def test_damage_is_refused_or_harmless(emulator, points, tmp_path):
    emulator.save(path := tmp_path / "saved")
    whole = path.read_bytes()
    for content in (b"", b"x,y\n1,2\n", whole[: len(whole) // 2], whole.replace(b"coarse", b"course")):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="is damaged"):
            mfbo.load(path)
    for position in range(0, len(whole), 97):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 16]) + whole[position + 1 :])
        try:
            loaded = mfbo.load(path)
        except ValueError:
            continue
        assert_alike(emulator, loaded, points)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": {"version": saving.VERSION + 1}}, "upgrade mfbo"),
        ({"header": {"model": "Training"}}, "no model 'Training'"),
        ({"header": {"space": {}}}, "cannot be rebuilt"),
        ({"training_y": np.array([{}], dtype=object)}, "is damaged"),
        ({"training_y": np.arange(23.0)[:, None]}, "is damaged"),
    ],
)
def test_a_newer_or_altered_file_is_refused(changes, message, emulator, tmp_path):
    emulator.save(path := tmp_path / "saved.npz")
    rewritten(path, **changes)
    with pytest.raises(ValueError, match=message):
        mfbo.load(path)

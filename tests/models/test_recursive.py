from dataclasses import replace

import GPy
import numpy as np
import pytest

import mfbo
from mfbo.gp.exact import LinearPosterior
from mfbo.gp.scaling import Scaling
from mfbo.models import CoKriging, RecursiveCoKriging
from mfbo.models.chain.forms import Form
from mfbo.models.chain.link import LevelRuns, Link, Sites
from mfbo.models.chain.member import Member

X, NEW = np.random.default_rng(0).random((2, 30, 2))


def levels(x):
    low = np.sin(7 * x[:, 0]) * np.cos(4 * x[:, 1])
    middle = 1.5 * low + np.sin(5 * x[:, 1])
    return low, middle, 1.5 * middle + np.cos(6 * x[:, 0] * x[:, 1])


def design(training_of, rows):
    return training_of(
        [X[own] for own in rows], [y[own] for y, own in zip(levels(X), rows, strict=False)], noise_std=0.0
    )


def fitted(model, training):
    return model.fit(training, np.random.default_rng(0))


def as_joint(recursive, training, rho):
    """Joint co-kriging with the recursive model's variances, lengthscales and rho."""
    parameters = [members[0].parameters for members in recursive.chain.levels]
    own = np.exp([p[0] for p in parameters]) * recursive.scaling.scales
    total = [np.sqrt(np.sum((rho ** np.arange(a, -1, -1) * own[: a + 1]) ** 2)) for a in range(len(own))]
    links = np.arctanh(rho * np.array(total[:-1]) / total[1:])
    joint = [np.log(total / recursive.scaling.scales), links, *(p[1:3] for p in parameters), np.zeros(len(own))]
    return LinearPosterior(CoKriging().problem(training, recursive.scaling), np.concatenate(joint))


@pytest.mark.parametrize("nested", [True, False])
def test_it_agrees_with_joint_co_kriging(training_of, nested):
    rows = [slice(25), slice(14), slice(7)] if nested else [slice(15), slice(12, 24), slice(23, 30)]
    training = design(training_of, rows)
    (recursive,) = fitted(RecursiveCoKriging(rho=1.5, trend="constant"), training).outputs
    joint = as_joint(recursive, training, 1.5)
    # Without nesting, only the joint model lets a level learn from those above it.
    compared = [0, 1, 2] if nested else [2]
    for ours, theirs in zip(recursive.joint(NEW, compared), joint.joint(NEW, compared), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    np.testing.assert_allclose(
        recursive.covariance(NEW, 2, NEW[:5], 1), joint.covariance(NEW, 2, NEW[:5], 1), atol=1e-5
    )


@pytest.mark.parametrize("rho", ["linear", "constant"])
def test_leave_one_out_equals_refitting(training_of, rho):
    model, training = RecursiveCoKriging(rho=rho), design(training_of, [slice(25), slice(14), slice(8)])
    fit = fitted(model, training)
    refits = []
    for row in np.flatnonzero(training.levels == 2):
        (posterior,) = model.restore(training.rows(np.arange(len(training)) != row), fit.state).outputs
        mean, variance = posterior.moments(training.x[[row]], 2)
        refits.append([training.y[row, 0] - mean[0], variance[0]])
    np.testing.assert_allclose(fit.outputs[0].leave_one_out(2), np.transpose(refits), atol=1e-6)


def test_rho_may_vary_with_the_inputs(training_of):
    def high(x):
        return (3 * x[:, 0] - 1) * np.sin(20 * x[:, 0])

    x, new = np.linspace(0, 1, 40)[:, None], NEW[:, :1]
    training = training_of([x, x[::6]], [np.sin(20 * x[:, 0]), high(x[::6])])
    varying, constant = (fitted(RecursiveCoKriging(rho=rho), training).outputs[0] for rho in ("linear", "constant"))
    assert np.std(varying.mean(new, 1) - high(new)) < 0.01 < 0.3 < np.std(constant.mean(new, 1) - high(new))


def test_unordered_sources_are_all_used(training_of):
    def parts(x):
        return np.sin(9 * x[:, 0]), np.cos(8 * x[:, 1])

    training = training_of([X, X, X[:6]], [*parts(X), sum(parts(X[:6]))], ordered=False)
    (posterior,) = fitted(RecursiveCoKriging(), training).outputs
    assert np.std(posterior.mean(NEW, 2) - sum(parts(NEW))) < 0.05


FORMS = [
    "alone matern52",
    "warped rbf+bent",
    "alone matern52+ridge",
    "alone rbf+bent+ridge+separable+nugget",
    "linear gentle 0",
    "linear inherited 0",
    "similar inherited 0",
    "displaced inherited 0",
    "warped-displaced inherited 0",
    "varying rbf 0",
    "quadratic matern52+bent 0",
    "nonlinear rbf 0",
]


@pytest.mark.parametrize("name", FORMS)
def test_each_form_has_the_right_gradient_and_predicts_as_its_plain_gp_does(training_of, differences, name):
    training = design(training_of, [slice(15), slice(15, 27)])
    below, scaling = fitted(RecursiveCoKriging(restarts=1), training).outputs[0].chain.branch(), Scaling.of(training)
    noisy = training_of([X[:15], X[15:27]], [training.y[:15], training.y[15:]])
    form = replace(Form.named(name), mapping=(0.1, -0.05, 0.02, 0.0) if "displaced" in name else ())
    link = Link.of(below, LevelRuns.of(noisy, scaling, 1), form)
    parameters = link.prior.draw(np.random.default_rng(1))
    parameters[len(link.covariance.prior)] = -2
    link = link.guided(parameters)
    gradient = link.log_likelihood(parameters)[1]
    np.testing.assert_allclose(gradient, differences(link.log_likelihood, parameters), atol=1e-5)
    member, z = Member(link, parameters), link.inputs(below, Sites(1.2 * NEW - 0.1))
    forecast = member.forecast(z, *link.shared(z, 0.0, 0.0))
    mean, variance = member.posterior.moments(z, 0)
    np.testing.assert_allclose([forecast.gaussian.mean, forecast.gaussian_variance], [mean, variance], atol=1e-7)


def test_many_runs_are_searched_on_a_sample_and_all_conditioned_on(training_of):
    x = np.random.default_rng(0).random((600, 2))
    low, high, _ = levels(x)
    training = training_of([x[:300], x[300:]], [low[:300], high[300:]])
    (posterior,) = fitted(RecursiveCoKriging(restarts=1), training).outputs
    np.testing.assert_allclose(posterior.mean(x[300:], 1), high[300:], atol=1e-3)


def test_it_takes_gpy_kernels_and_shows_gpy_models(training_of):
    model = RecursiveCoKriging([GPy.kern.RBF(2, lengthscale=0.3, ARD=True), "matern32"])
    (posterior,) = fitted(model, design(training_of, [slice(30), slice(12)])).outputs
    assert np.std(posterior.mean(NEW, 1) - levels(NEW)[1]) < 0.35 * levels(NEW)[1].std()
    assert [isinstance(gp, GPy.core.GP) for gp in posterior.gp] == [True, True]
    assert "log_varying_rho_scale" in str(posterior.gp[1])


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match="rho='quadratic'"):
        RecursiveCoKriging(rho="quadratic")
    with pytest.raises(ValueError, match="trend='cubic'"):
        RecursiveCoKriging(trend="cubic")
    with pytest.raises(ValueError, match="1 kernels but needs 2"):
        mfbo.fit(mfbo.Data.from_arrays([X, X], levels(X)[:2]), RecursiveCoKriging(["rbf"]))

import GPy
import numpy as np
import pytest

import mfbo
from mfbo.gp.classifier import Classifier
from mfbo.records import RunTable
from mfbo.space import as_space
from mfbo.tasks.failures import FailureModel
from mfbo.tasks.study import Study


@pytest.mark.filterwarnings("ignore")
def test_the_classifier_agrees_with_gpys_expectation_propagation():
    rng = np.random.default_rng(0)
    x, new = 3 * rng.random((2, 30, 2))
    labels = np.where(np.sin(2 * x[:, 0]) + x[:, 1] + rng.normal(0, 0.3, 30) > 1.5, 1.0, -1.0)
    kernel = GPy.kern.Matern52(2, variance=10) + GPy.kern.Bias(2, variance=10)
    peer, ours = GPy.models.GPClassification(x, (labels[:, None] + 1) / 2, kernel), Classifier(x, labels, 0.1)
    assert np.exp(ours.log_probability(new)) == pytest.approx(peer.predict(new)[0][:, 0], abs=0.01)
    assert ours.log_evidence == pytest.approx(peer.log_likelihood(), abs=0.1)


def chance(x, ok, levels, new):
    study = Study(as_space([(0, 1)] * x.shape[1]), mfbo.Simulator([sum, sum], [1, 2]).fidelities, 1, 0, {})
    runs = RunTable(x, levels, x[:, :1], x[:, :1], np.ones(len(x)), ok, np.arange(len(x)), None)
    return np.exp(FailureModel(study, runs).log_success(new, 1))


def test_a_boundary_is_as_sharp_as_the_runs_allow():
    x = np.array([0.1, 0.9, 0.5, 0.3, 0.4, 0.45, 0.425, 0.437, 0.431])[:, None]
    success = chance(x, x[:, 0] < 0.433, np.ones(9), np.array([[0.2], [0.425], [0.443], [0.7]]))
    assert success == pytest.approx([1, 1, 0, 0], abs=0.03)


def test_runs_that_fail_at_random_rule_out_no_place():
    rng = np.random.default_rng(0)
    success = chance(rng.random((80, 2)), rng.random(80) < 0.8, np.ones(80), rng.random((200, 2)))
    assert success.min() > 0.4 and success.mean() == pytest.approx(0.8, abs=0.1)


@pytest.mark.parametrize("alike", [True, False])
def test_a_cheap_level_speaks_for_the_target_only_if_they_fail_alike(alike):
    x, levels = np.random.default_rng(0).random((70, 2)), np.repeat([0.0, 1.0], [50, 20])
    ok = np.where((levels == 1) | alike, x[:, 0] < 0.6, x[:, 0] > 0.3)
    assert chance(x, ok, levels, np.array([[0.15, 0.5], [0.85, 0.5]])) == pytest.approx([1, 0], abs=0.1)

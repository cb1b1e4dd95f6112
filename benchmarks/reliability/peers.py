"""The peers, on the target level alone. Each yields its cost so far and its estimate's ratio to the truth."""

import warnings
from collections.abc import Iterator

import numpy as np

from benchmarks.reliability.problems import Problem

Trace = Iterator[tuple[float, float]]
SAMPLES = 20_000


def form_with_sampling(problem: Problem, seed: int) -> Trace:
    """OpenTURNS's FORM from the median inputs, then importance sampling round its design point.

    Gradients are forward differences, the cheapest that it offers, and no point is paid for twice.
    """
    import openturns as ot

    ot.Log.Show(ot.Log.NONE)
    ot.RandomGenerator.SetSeed(seed)
    dim, seen = problem.copula.dim, set()

    def margin(points):
        seen.update(map(tuple, points := np.array(points)))
        return problem.margin(points)[:, None]

    function = ot.PythonFunction(dim, 1, func_sample=margin)
    function.setGradient(ot.NonCenteredFiniteDifferenceGradient(1e-5, function.getEvaluation()))
    event = ot.ThresholdEvent(ot.CompositeRandomVector(function, ot.RandomVector(ot.Normal(dim))), ot.Less(), 0.0)
    solver = ot.AbdoRackwitz()
    solver.setStartingPoint([0.0] * dim)
    # Sampling corrects a rough design point, so a fine one would only add to the cost.
    solver.setMaximumAbsoluteError(0.05)
    solver.setMaximumRelativeError(0.05)
    solver.setMaximumResidualError(0.05)
    solver.setMaximumConstraintError(0.01 * abs(problem.margin(np.zeros((1, dim)))[0]))
    solver.setMaximumCallsNumber(10_000)
    form = ot.FORM(solver, event)
    form.run()
    yield len(seen), form.getResult().getEventProbability() / problem.truth
    density = ot.Normal(form.getResult().getStandardSpaceDesignPoint(), ot.CovarianceMatrix(dim))
    spent, experiment = len(seen), ot.ImportanceSamplingExperiment(ot.Normal(dim), density, SAMPLES)
    points, weights = map(np.array, experiment.generateWithWeights())
    counts = np.arange(1, SAMPLES + 1)
    estimates = np.cumsum(weights * (problem.margin(points) < 0)) / counts
    yield from zip(spent + counts, estimates / problem.truth, strict=True)


def ak_mcs(problem: Problem, seed: int, most: int = 150) -> Trace:
    """Echard, Gayton and Lemaire (2011): a dozen runs, then the point of least U, until U is at least 2 everywhere.

    It is judged against its own population's share of failures, so its error of sampling is forgiven.
    """
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel

    rng, dim = np.random.default_rng(seed), problem.copula.dim
    population = rng.standard_normal((int(40 / problem.truth), dim))
    margins = problem.margin(population)
    rows = rng.choice(len(population), 12, replace=False).tolist()
    kernel = ConstantKernel(10.0, (1e-2, 1e6)) * RBF(np.full(dim, 3 * np.sqrt(dim)), (0.3, 1e3))
    while len(rows) <= most:
        with warnings.catch_warnings(action="ignore"):
            gp = GaussianProcessRegressor(kernel, alpha=1e-8, normalize_y=True).fit(population[rows], margins[rows])
            mean, deviation = gp.predict(population, return_std=True)
        yield len(rows), np.sum(mean < 0) / np.sum(margins < 0)
        sureness = np.abs(mean) / (deviation + 1e-300)
        sureness[rows] = np.inf
        if sureness.min() >= 2 and (mean < 0).any():
            return
        rows.append(int(sureness.argmin()))
        kernel = gp.kernel_

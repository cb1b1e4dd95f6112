"""What GPy's own inference would cost where we do not use it: python -m benchmarks.gpy_inference"""

import time
import tracemalloc
from collections.abc import Callable
from timeit import repeat

import autograd
import GPy
import numpy as np

import mfbo
from mfbo.gp import stacks
from mfbo.gp.classifier import Classifier
from mfbo.gp.kriging import cholesky
from mfbo.models.deep.network import draw_layers, objective, standard_draws
from mfbo.models.sparse.bound import _shelf


def compare(task: str, ours: Callable, theirs: Callable) -> None:
    figures = []
    for call in (ours, theirs):
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        figures.append(f"{1e3 * min(repeat(call, timer=time.process_time, repeat=3, number=1)):.1f} | {peak / 1e6:.0f}")
    print(f"| {task} |", " | ".join(figures), "|", flush=True)


def sparse(rng: np.random.Generator) -> None:
    x = rng.random((10_000, 6))
    y = np.sin(x.sum(axis=1, keepdims=True) * 3) + 0.1 * rng.standard_normal((len(x), 1))
    emulator = mfbo.fit(mfbo.Data.from_arrays([x], [y]), mfbo.models.SparseCoKriging("matern52"))
    bound, rows = emulator.fit.outputs[0].summarised.bound, np.arange(len(x))
    kernel, noise = GPy.kern.Matern52(6, ARD=True), GPy.likelihoods.Gaussian()
    kernel.disable_caching()
    compare(
        f"q(u) from {len(x):,} runs at {len(bound.inducing):,} inducing points",
        lambda: _shelf.cache_clear() or bound.best_q(rows).mean,
        lambda: GPy.inference.latent_function_inference.VarDTC().inference(kernel, x, bound.inducing.x, noise, y),
    )


def kronecker(rng: np.random.Generator) -> None:
    """GPy's model has one noise variance for all the outputs, and no trend."""
    x, new = rng.random((2, 300, 3))
    y, outputs = np.sin(x @ rng.normal(0, 3, (3, 8))), np.arange(8.0)[:, None]
    whole = mfbo.fit(mfbo.Data.from_arrays([x], [y]), mfbo.models.Coregionalized(restarts=1)).fit.outputs[0].whole
    kernels = GPy.kern.Matern52(3, ARD=True), GPy.kern.Coregionalize(1, 8, rank=8)
    peer = GPy.models.GPKroneckerGaussianRegression(x, outputs, y, *kernels)
    peer.disable_caching()
    compare(
        "Kronecker likelihood and gradient, 300 points by 8 outputs",
        lambda: whole.problem.log_likelihood(whole.parameters),
        peer.parameters_changed,
    )
    compare("its prediction at 300 points", lambda: whole.joint(new, range(8)), lambda: peer.predict(new, outputs))


def deep(rng: np.random.Generator) -> None:
    """GPy's side is only each draw's exact layer and its gradients, without q and the chain rule between layers."""
    xs = [rng.random((size, 3)) for size in (40, 12)]
    data = mfbo.Data.from_arrays(xs, [np.sin(4 * xs[0].sum(axis=1)), np.sin(4 * xs[1].sum(axis=1)) ** 2])
    posterior = mfbo.fit(data, mfbo.models.DeepGP(steps=10)).fit.outputs[0]
    layers, (first, second) = posterior.problem.layers, posterior.gp
    draws, kind = standard_draws(layers, 12, rng), type(posterior.parameters[0])
    inputs = [np.column_stack([layers[1].x, f]) for f in next(draw_layers(layers, posterior.parameters, draws)).values]
    gradient = autograd.grad(lambda each: objective(layers, [kind(*own) for own in each], draws))
    first.disable_caching(), second.disable_caching()

    def by_gpy() -> None:
        first.parameters_changed()
        for own in inputs:
            second.X = own
            second.parameters_changed()
            second.kern.gradients_X(second.grad_dict["dL_dK"], own)

    parameters = [list(own) for own in posterior.parameters]
    compare("deep bound and gradient, 40 and 12 runs, 12 draws", lambda: gradient(parameters), by_gpy)


def classifier(rng: np.random.Generator) -> None:
    """Both are expectation propagation at fixed hyperparameters."""
    x = 3 * rng.random((150, 3))
    labels = np.sign(np.sin(2 * x[:, 0]) + x[:, 1] - x[:, 2])

    def by_gpy() -> None:
        GPy.models.GPClassification(x, (labels[:, None] > 0) * 1.0, GPy.kern.Matern52(3) + GPy.kern.Bias(3))

    compare("classifier of 150 runs", lambda: Classifier(x, labels, 1.0), by_gpy)


def links(rng: np.random.Generator) -> None:
    """GPy's side is one exact inference on a ready matrix for each link, without building any model or kernel."""
    x, y, precisions = rng.random((10, 4)), rng.standard_normal(10), np.exp(rng.standard_normal((2000, 4)))
    inference, noise = GPy.inference.latent_function_inference.ExactGaussianInference(), GPy.likelihoods.Gaussian()

    def matrices() -> np.ndarray:
        return stacks.correlations(np.arange(2000) % 2 == 0, stacks.scaled_distances(precisions, x, x))[0]

    def stacked() -> np.ndarray:
        factors = cholesky(matrices(), 1.0)[0]
        return (stacks.whiten(factors, y) ** 2).sum(axis=1) / 2 + stacks.half_log_determinants(factors)

    compare(
        "likelihoods of 200 links for each of 10 outputs, 10 runs",
        stacked,
        lambda: [inference.inference(None, x, noise, y[:, None], K=own)[1] for own in matrices()],
    )


if __name__ == "__main__":
    print("| task | ours, CPU ms | MB | GPy, CPU ms | MB |\n|---|---|---|---|---|")
    for part in (sparse, kronecker, deep, classifier, links):
        part(np.random.default_rng(0))

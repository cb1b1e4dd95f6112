"""A vector output is y(x) = sum over k of c_k(x) v_k + remainder, after its moving features have been aligned.

The v_k are principal components, and each score c_k and each feature's position is a multi-fidelity model of its own.
Higdon, Gattiker, Williams and Rightley (2008), "Computer model calibration using high-dimensional output".
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mfbo import checks
from mfbo.arrays import Array
from mfbo.fidelities import Fidelities
from mfbo.gp.posterior import Posterior
from mfbo.gp.training import Training, thinned
from mfbo.models.automatic import Automatic
from mfbo.models.autoregressive import CoKriging
from mfbo.models.base import Fit, Model, State
from mfbo.models.curves.posterior import Entry, VectorPosterior
from mfbo.models.curves.reduction import Reduction, shares_units
from mfbo.models.curves.registration import LANDMARKS
from mfbo.models.curves.vectors import reducible

#: Features are aligned in curves of at most this many values, judged on at most this many runs.
MOST_ALIGNED, JUDGED_RUNS = 5000, 60
#: No more components are modelled once those left out hold less than this share of the error in those before.
NEGLIGIBLE = 0.01


@dataclass(frozen=True, eq=False)
class VectorFit(Fit):
    """`blocks` are the vectors' posteriors and then the other outputs' fit, and `order` puts their columns in place."""

    blocks: tuple[Any, ...] = ()
    order: Any = None

    def _gathered(self, method: Callable[[Any], Array]) -> Array:
        arrays = [method(block) for block in self.blocks]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1)[..., self.order]

    def moments(self, x: Array, level: float) -> tuple[Array, Array]:
        mean, variance = self._gathered(lambda block: np.array(block.moments(x, level)))
        return mean, variance

    def noise_variances(self, level: float) -> Array:
        return self._gathered(lambda block: block.noise_variances(level))

    def quantiles(self, x: Array, level: float, probabilities: Array, noisy: Array) -> Array:
        pieces = iter(np.split(noisy[np.argsort(self.order)], np.cumsum([len(p) for p in self.blocks])))
        return self._gathered(lambda block: block.quantiles(x, level, probabilities, next(pieces)))

    def sample(self, x: Array, level: float, count: int, rng: np.random.Generator) -> Array:
        return self._gathered(lambda block: block.sample(x, level, count, rng))

    def mean(self, x: Array, level: float) -> Array:
        return self._gathered(lambda block: block.mean(x, level))

    @property
    def latents(self) -> tuple[Posterior, ...]:
        return tuple(latent for block in self.blocks for latent in block.latents)

    def spread(self, x: Array, level: float, variances: Array) -> Array:
        pieces = iter(np.split(variances, np.cumsum([len(block.latents) for block in self.blocks]), axis=-1))
        return self._gathered(lambda block: block.spread(x, level, next(pieces)))


class ReducedBasis(Model):
    """The default emulator of curves and fields: each vector output is one thing, in a basis learnt from the runs.

    A vector is a run of more than 12 numbered outputs, such as `volts[0]`, `volts[1]`, ..., whose entries go together.
    Every other output is modelled by `Automatic`.

    Parameters
    ----------
    align
        Whether fronts and peaks that move are put in line first, when that predicts the runs better.
    draws
        How many draws of the hyperparameters each component's `Automatic` model averages over.

    References
    ----------
    Higdon, Gattiker, Williams and Rightley (2008), "Computer model calibration using high-dimensional output".

    Examples
    --------
    >>> x, times = np.linspace(0, 1, 8), np.linspace(0, 1, 30)
    >>> data = mfbo.Data.from_arrays([x], [(1 + x[:, None]) * np.exp(-times)])
    >>> emulator = mfbo.fit(data, mfbo.models.ReducedBasis(align=False))
    >>> emulator.predict([0.5]).mean.shape
    (1, 30)
    """

    def __init__(self, align: bool = True, draws: int = 6) -> None:
        self.align, self.draws = checks.one_of("align", align, (True, False)), checks.whole("draws", draws)

    @staticmethod
    def vectors(training: Training) -> list[range]:
        """The columns of each curve or field.

        :meta private:
        """
        return reducible(training)

    def settings(self) -> State:
        return {"align": self.align, "draws": self.draws}

    def fit(self, training: Training, rng: np.random.Generator, start: State | None = None) -> Fit:
        vectors, start = reducible(training), start or {}
        earlier = {state["first"]: state for state in start.get("vectors", ())}
        fitted = [self._fit_vector(training.vector(own), rng, earlier.get(own.start, {})) for own in vectors]
        return _joined(training, vectors, fitted, lambda rest: Automatic().fit(rest, rng, start.get("others")))

    def restore(self, training: Training, state: State) -> Fit:
        vectors, fitted = [range(own["first"], own["first"] + own["size"]) for own in state["vectors"]], []
        for columns, own in zip(vectors, state["vectors"], strict=True):
            reduction = Reduction(training.vector(columns), own["landmarks"])
            fitted.append(VectorPosterior(reduction, Automatic().restore(reduction.features, own["features"])))
        return _joined(training, vectors, fitted, lambda rest: Automatic().restore(rest, state["others"]))

    def _fit_vector(self, training: Training, rng: np.random.Generator, start: State) -> VectorPosterior:
        reduction = Reduction(training, _best_landmarks(training, rng) if self.align else "none")
        features, moving = reduction.features, reduction.landmarks.shape[1]
        top, probes = features.levels == features.levels.max(), rng.permutation(features.x)[:64]
        probes = (probes + rng.permutation(probes) + rng.permutation(probes) - 1.5) / np.sqrt(3) + 0.5
        scores = features.y[top if top.sum() > 1 else slice(None), moving:]
        left_out = np.cumsum(scores.var(axis=0)[::-1])[::-1]
        warm = start["features"] if start.get("landmarks") == reduction.name else None
        posteriors, error = [], 0.0
        for k, posterior in enumerate(Automatic(self.draws).fit_in_turn(features, rng, warm, leading=moving + 3)):
            posteriors.append(posterior)
            if k >= moving:
                level = features.fidelities.target
                error += posterior.moments(np.clip(probes, 0, 1), level)[1].mean() + posterior.noise_variance(level)
                if left_out[k + 1 - moving :].max(initial=0) < NEGLIGIBLE * error:
                    break
        return VectorPosterior(reduction, Fit.of(posteriors))


def _joined(
    training: Training, vectors: Sequence[range], fitted: list[VectorPosterior], others: Callable[[Training], Fit]
) -> Fit:
    taken = [column for own in vectors for column in own]
    rest = np.setdiff1d(np.arange(training.y.shape[1]), taken)
    fit = others(training.columns(rest)) if len(rest) else None
    order = np.argsort(np.concatenate([taken, rest]))
    outputs = [Entry(vector, j) for vector in fitted for j in range(vector.size)] + [*(fit.outputs if fit else ())]
    states = [
        {"first": own.start, "size": len(own), "landmarks": vector.reduction.name, "features": vector.features.state}
        for own, vector in zip(vectors, fitted, strict=True)
    ]
    return VectorFit(
        tuple(outputs[j] for j in order),
        {"vectors": states, "others": fit and fit.state},
        (*map(_note, fitted), *(fit.notes if fit else ())),
        (*fitted, *([fit] if fit else ())),
        order,
    )


def _note(vector: VectorPosterior) -> str:
    aligned = f", after aligning its {vector.reduction.name}" if vector.moving else ""
    return f"A vector of {vector.size:,} values is modelled by {vector.count} principal components{aligned}."


def _best_landmarks(training: Training, rng: np.random.Generator) -> str:
    """Those with which the fullest level's runs are best predicted, each from the others, by one quick model."""
    runs = training.rows(max(training.groups(), key=np.sum))
    runs = runs.rows(thinned(runs.levels, JUDGED_RUNS, rng))
    if runs.y.shape[1] > MOST_ALIGNED or len(runs) < 5 or not shares_units(runs.y.std(axis=0)):
        return "none"
    runs = replace(runs, levels=np.zeros(len(runs)), fidelities=Fidelities((0,)))
    usable = [name for name, find in LANDMARKS.items() if name == "none" or _moves(find(training.y))]
    return min(usable, key=lambda name: _held_out_error(runs, name, rng)) if len(usable) > 1 else "none"


def _moves(landmarks: Array) -> bool:
    return bool(landmarks.size and np.ptp(landmarks, axis=0).max() > 1)


def _held_out_error(runs: Training, landmarks: str, rng: np.random.Generator) -> float:
    """The first feature chooses one kernel for them all."""
    reduction = Reduction(runs, landmarks)
    features, moving = reduction.features, reduction.landmarks.shape[1]
    mode = CoKriging("auto", restarts=1).modes(features.output(0), rng, None)[0]
    inverse = mode.problem.solve(mode.parameters).inverse()
    held_out = features.y - inverse @ features.y / inverse.diagonal()[:, None]
    count = len(reduction.basis)
    shapes = reduction.offset(count, 0) + held_out[:, moving:] @ reduction.basis.vectors
    return float(np.mean((reduction.registration.restore(shapes, held_out[:, :moving]) - runs.y) ** 2))

"""Emulators as free levels: cross-fitted to a group's own runs, or fitted beforehand to runs that are not averaged."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from mfbo import models
from mfbo.arrays import Array
from mfbo.estimators.grouped import Control, LevelGroup
from mfbo.models.kernel_means import Measure, with_normal_scores
from mfbo.models.smoother import Smoothed, Smoother, Trend, learn_kernel
from mfbo.space import Space
from mfbo.tasks.study import Study

#: Beyond these sizes an emulator would take long and add little to Sobol points.
MOST_ROWS, MOST_FEATURES, MOST_OUTPUTS = 2**15, 64, 16
#: How many of a group's rows an emulator is conditioned on, and how many of those choose its kernel.
TRAINING_ROWS, KERNEL_ROWS = 256, 96
#: Points for each fold at which a nonlinear function of its emulator is averaged.
NODES = 4096
#: The errors at this many of the least certain runs are carried outwards, to this many points.
OUTERMOST, TAIL_NODES = 8, 2048


def model_space(study: Study) -> Space:
    """A user's model sees the user's space, since it may rely on its units."""
    return study.space if study.model is not None else with_normal_scores(study.space)


def learns_from_pilot(study: Study) -> bool:
    """Whether the user's model is more than a choice of one kernel, and so cannot be cross-fitted."""
    model = study.model
    return model is not None and not (isinstance(model, models.CoKriging) and not isinstance(model.kernels, list))


@dataclass(frozen=True, eq=False)
class KernelLearner:
    """Makes smoothers with the user's kernel or the likelier default, and the earlier runs' `trend` if it has one."""

    study: Study
    measure: Measure
    trend: Trend | None = None
    #: Multiplies the work.
    effort: int = 1

    def smoother(self, x: Array, y: Array, weights: Array, teaching: Array) -> Smoother:
        """On the points `x`, with a kernel for the sum of the columns of `y` with `weights` in the `teaching` rows."""
        study, rows = self.study, np.flatnonzero(teaching)[: self.effort * KERNEL_ROWS]
        kernels = "auto" if learns_from_pilot(study) else getattr(study.model, "kernels", "auto")
        # The target's group is free to choose its weights once the emulator has had its say; the others follow.
        helpers = y[rows, :-1] if np.isclose(weights[-1], 1) else y[rows, :0]
        if self.trend:
            helpers = np.column_stack([helpers, self.trend(x[rows])])
        model, rng = models.CoKriging(kernels, self.effort), study.rng("kernel")
        mode = learn_kernel(model, self.measure.space, x[rows], y[rows] @ weights, helpers, y[rows, -1].std(), rng)
        return Smoother(mode, self.measure, x, self.trend)


class CrossFit:
    """For each fold of a group, an emulator of its levels that has not seen that fold.

    `x` holds the features of the group's rows, then of its pilot's. The folds fall into parts that share a kernel,
    learnt from the other parts for the sum of levels that `weigh(teachers)` gives.
    """

    def __init__(self, learner: KernelLearner, group: LevelGroup, x: Array, weigh: Callable[[Array], Array]) -> None:
        self.study, self.measure, self.group = learner.study, learner.measure, group
        count, folds, y = len(group.values), group.folds, np.vstack([group.values, group.pilot])
        fold_of = np.r_[np.arange(count) % folds, np.full(len(group.pilot), -1)]
        pilot, most = np.arange(count, len(y)), learner.effort * TRAINING_ROWS
        training, teaching = np.r_[pilot[: most // 4], : min(count, most)][:most], np.r_[: group.head, pilot]
        # A kernel needs about 20 rows, so with fewer in a half it is learnt from two thirds.
        parts = np.arange(folds) % (2 if len(y) > 40 else 3)
        teachers = parts != np.unique(parts)[:, None]
        smoothers = [
            learner.smoother(x[training], y[training], weights, np.append(allowed, True)[fold_of[training]])
            for allowed, weights in zip(teachers, weigh(teachers), strict=True)
        ]
        self.fits = [Smoothed(smoothers[parts[k]], fold_of[training] != k, y[training]) for k in range(folds)]
        regressors = [smoother.regressors(x[teaching]) for smoother in smoothers]
        taught = np.array([regressors[part] @ fit.coefficients for part, fit in zip(parts, self.fits, strict=True)])
        held_out, expected = np.empty(group.values.shape), np.empty((folds, len(group.levels)))
        for fold, fit in enumerate(self.fits):
            taught[fold, np.searchsorted(teaching, training[fit.used])] = fit.left_out
            later = fit.predict(x[group.head + fold : count : folds])
            held_out[fold::folds] = np.vstack([taught[fold, fold : group.head : folds], later])
            expected[fold] = fit.smoother.mean_regressors(self._rng("mean", fold)) @ fit.coefficients
        self.control = Control(held_out, taught, expected, *self._extrapolation(x[:count]))

    def _extrapolation(self, x: Array) -> tuple[Array, Array]:
        """A control's outermost rows and their leverages. Errors are taken to scale with the predictive deviation."""
        folds, deviations = self.group.folds, np.empty(len(x))
        for fold, fit in enumerate(self.fits):
            deviations[fold::folds] = fit.deviations(x[fold::folds])
        nodes, weights = self.measure.wide_nodes(TAIL_NODES, -special.ndtri(0.5 / len(x)), self._rng("tail", 0))
        pairs = zip(self.fits, np.array_split(nodes, folds), strict=True)
        there, outermost = (
            np.concatenate([fit.deviations(own) for fit, own in pairs]),
            deviations.argsort()[-OUTERMOST:],
        )
        return outermost, weights @ (there * (there > deviations.max())) / deviations[outermost]

    def _rng(self, purpose: str, fold: int) -> np.random.Generator:
        return self.study.rng(f"{purpose} of {self.group.levels}", fold)

    @cached_property
    def at_nodes(self) -> Array:
        """Each fold's predictions at a net of its own, so that the nets' errors show among the folds."""
        nets = [self.measure.nodes(NODES, self._rng("nodes", fold)) for fold in range(self.group.folds)]
        return np.array([fit.predict(net) for fit, net in zip(self.fits, nets, strict=True)])

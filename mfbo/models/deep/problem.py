"""Runs laid out as layers, and the parameters that a search starts from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats
from scipy.spatial import KDTree

from mfbo.arrays import Array
from mfbo.fidelities import Fidelities
from mfbo.gp.posterior import Posterior
from mfbo.gp.problem import LinearProblem
from mfbo.gp.scaling import Scaling
from mfbo.gp.training import Training
from mfbo.models.autoregressive import CoKriging
from mfbo.models.base import State
from mfbo.models.deep.kernels import CurveKernel, InputKernel, LayerKernel, LevelKernel, PosteriorKernel
from mfbo.models.deep.network import Layer, LayerParameters
from mfbo.models.deep.optimisation import with_weak_pseudo_runs

#: Ways in which a level may depend on the one below, as log a, log b, log lengthscale, log d and log noise:
#: linearly, through a curve, and loosely. Local search does not cross between them.
LINKS = ((-3.0, -3.0, 0.3, -1.5, -7.0), (-2.0, 0.3, 0.0, -3.0, -7.0), (-2.0, -2.0, 0.3, -0.3, -2.0))
#: Fewer runs than this settle neither the smoothness nor the hyperparameters of a first layer.
FEW_RUNS = 25


def cheapest_level(training: Training, scaling: Scaling) -> Training:
    """Its runs alone, standardised."""
    runs = training.rows(training.levels == 0)
    y, noise_std = (runs.y - scaling.offsets[0]) / scaling.scales[0], runs.noise_std / scaling.scales[0]
    return replace(runs, y=y, noise_std=noise_std, fidelities=Fidelities((0,)), gradient=None)


@dataclass(frozen=True, eq=False)
class DeepProblem:
    training: Training
    scaling: Scaling
    hidden: int
    #: The shape of the first layer's kernel.
    shape: str
    #: The posterior of `cheapest_level`, if that stands in for its runs.
    settled: Posterior | None = None
    #: Whether every run has an inferred noise, beside any that is known.
    lenient: bool = False

    @cached_property
    def linear(self) -> LinearProblem:
        """Its standardised runs and its noise are those of the linear model."""
        return CoKriging().problem(self.training, self.scaling)

    @cached_property
    def layers(self) -> list[Layer]:
        training, linear, owners = self.training, self.linear, self.training.space.owners
        inferred, layers = np.isnan(training.noise_std[:, 0]), []
        few = training.fidelities.count > 1 and bool((training.levels == 0).sum() < FEW_RUNS)
        kernel: LayerKernel = InputKernel(self.shape, owners, bool(self.scaling.varies[0]), uncertain=few)
        for _ in range(self.hidden):
            layers.append(Layer(kernel, training.x, np.empty(0), np.zeros(len(training)), inferred))
            kernel = CurveKernel(len(owners))
        for level in range(training.fidelities.count):
            rows = training.levels >= (level or self.settled is not None)
            x, own = training.x[rows], training.levels[rows] == level
            noisy = (inferred[rows] | self.lenient) & own
            if level:
                kernel = LevelKernel("matern52", owners, bool(self.scaling.varies[level]))
            elif self.settled is not None:
                kernel = PosteriorKernel(self.settled, x)
            layers.append(Layer(kernel, x, linear.y[rows][own], np.nan_to_num(linear.noise.known[rows]) * own, noisy))
        return layers

    @cached_property
    def upper(self) -> Array:
        """The rows that have pseudo-observations. Each layer's are the last of these."""
        return np.arange(len(self.training) - self.layers[0].above, len(self.training))

    def _layer_start(
        self, k: int, head: Any, log_noise: float, values: Any = np.nan, deviation: float = 1.0
    ) -> LayerParameters:
        layer = self.layers[k]
        hyperparameters = np.concatenate([head, layer.kernel.prior.centre[len(head) :]])
        log_spreads = np.log(layer.kernel.prior.width / 4)
        pseudo = (np.full(layer.above, entry) for entry in (values, -2 * np.log(deviation)))
        return LayerParameters(layer.kernel.prior.clip(hyperparameters), log_spreads, np.array([log_noise]), *pseudo)

    def starts(self, alone: Array) -> list[list[LayerParameters]]:
        """From `alone`: the hyperparameters, then log noise, of the cheapest level fitted by itself."""
        if self.hidden:
            return self._composite_starts(alone)
        first, upper = self._layer_start(0, alone[:-1], alone[-1]), range(1, len(self.layers))
        links = LINKS if len(self.upper) > 1 else LINKS[:1]
        starts = [[first, *(self._layer_start(k, link[:4], link[4]) for k in upper)] for link in links]
        return [with_weak_pseudo_runs(self.layers, start) for start in starts]

    def _composite_starts(self, alone: Array) -> list[list[LayerParameters]]:
        y, inputs = self.linear.y, np.column_stack([self.training.x, np.ones(len(self.training))])
        plane = inputs @ np.linalg.lstsq(inputs, y)[0]
        plane = (plane - plane.mean()) / (plane.std() or 1.0)
        scores = stats.norm.ppf(stats.rankdata(y) / (len(y) + 1))
        noise = max(float(np.exp(alone[-1])), float(np.sqrt(np.nan_to_num(self.linear.noise.known).mean())))

        def start(
            first: Any, first_noise: float, values: Array, warp: Any, last_noise: float, deviation: float
        ) -> list:
            middle = (self._layer_start(k, (-4.0, -4.0), -9.0, values, deviation) for k in range(1, self.hidden))
            last = self._layer_start(self.hidden, warp, np.log(last_noise))
            return [self._layer_start(0, first, np.log(first_noise), values, deviation), *middle, last]

        slight, longer = np.log(noise), np.append(0.5, self.layers[0].kernel.prior.centre[1:] + 1)
        return [
            # The plain model; its noise inside a curve that makes the outputs Gaussian; and a curve of one direction.
            start(alone[:-1], 1e-4, y, (slight, slight), noise, noise),
            start(alone[:-1], max(noise, 0.05), scores, (-1.0, 0.0, 0.5), 0.1, 0.1),
            start(longer, 1e-4, plane, (-0.5, -0.3, -1.2), max(noise, 0.1), 0.05),
        ]

    def _keys(self) -> Array:
        runs = self.training.rows(self.upper)
        return np.column_stack([runs.x, runs.levels, runs.y])

    def describe(self, parameters: list[LayerParameters]) -> State:
        return {
            "scaling": self.scaling.describe(),
            "shape": self.shape,
            "settled": None if self.settled is None else self.settled.state,
            "runs": self._keys().tolist(),
            "layers": [{name: part.tolist() for name, part in q._asdict().items()} for q in parameters],
        }

    def carried(self, state: State) -> list[LayerParameters]:
        """The parameters in `state`, for these runs. A pseudo-observation goes when its run does."""
        keys, before = self._keys(), Scaling.from_description(state["scaling"])
        units = np.append(np.ones(keys.shape[1] - 1), self.scaling.scales[-1])
        known, parameters = np.reshape(state["runs"], (-1, keys.shape[1])), []
        for k, (layer, described) in enumerate(zip(self.layers, state["layers"], strict=True)):
            q = LayerParameters(**{name: np.array(part) for name, part in described.items()})
            ours, theirs = keys[len(keys) - layer.above :], known[len(known) - len(q.pseudo_values) :]
            distances, rows = KDTree(theirs / units).query(ours / units)
            new, (offset, scale), (old_offset, old_scale) = distances > 1e-9, self.scaling.at(k), before.at(k)
            values = np.append((old_offset - offset + old_scale * q.pseudo_values) / scale, np.nan)
            log_precisions = np.append(q.log_precisions + 2 * np.log(scale / old_scale), 0.0)
            if self.hidden and layer.above:
                # A hidden value follows from the output, so a new run starts from the one with the nearest output.
                rows = np.where(new, KDTree(theirs[:, -1:] / scale).query(ours[:, -1:] / scale)[1], rows)
                values = values[rows] + new * (ours[:, -1] - theirs[rows, -1]) / scale
            else:
                values = np.where(new, np.nan, values[rows])
            parameters.append(q._replace(pseudo_values=values, log_precisions=log_precisions[rows]))
        return with_weak_pseudo_runs(self.layers, parameters)

"""Co-kriging that gives each output the smooth kernel or the rough one, by their marginal likelihoods.

A smooth solver is learnt from far fewer runs by the smoother kernel, which is overconfident at a kink.
"""

import numpy as np

from mfbo.models.base import Fit, Model, State
from mfbo.models.cokriging import CoKriging
from mfbo.models.linear_gp import LinearPosterior
from mfbo.models.training import Training


class SmoothOrRough(Model):
    """For a loop that refits often. Trying everything would multiply the work, so two outputs take a turn per fit.

    The `smooth` kernel is kept unless the `rough` one is likelier by `margin` nats. `restarts` are for a first fit.
    """

    def __init__(self, smooth: str = "rbf", rough: str = "matern52", margin: float = 2.0, restarts: int = 1) -> None:
        self.smooth, self.rough, self.margin, self.restarts = smooth, rough, margin, restarts

    def settings(self) -> State:
        return dict(vars(self))

    def fit(self, training: Training, rng: np.random.Generator, start: State | None = None) -> Fit:
        count, start = training.y.shape[1], start or {}
        smooth, rough = self.smooth, self.rough
        # The number of outputs may change from fit to fit.
        states = {shape: (start.get(shape, []) + [None] * count)[:count] for shape in (smooth, rough)}
        shapes, turn = (start.get("shapes", []) + [smooth] * count)[:count], start.get("turn", -1) + 1
        outputs = []
        for j, shape in enumerate(shapes):
            own = training.output(j)
            fits = [(shape, CoKriging(shape, self.restarts).fit_output(own, rng, states[shape][j]))]
            if j in (turn % count, (turn + count // 2) % count):
                other = rough if shape == smooth else smooth
                fits.append((other, CoKriging(other).fit_output(own, rng, states[other][j] or fits[0][1].state)))
                if _stuck(fits[0][1], own):
                    fits.append((smooth, CoKriging(smooth, restarts=3).fit_output(own, rng, None)))
            fits.sort(key=lambda fit: fit[1].kriging.log_likelihood + self.margin * (fit[0] == smooth))
            for tried, posterior in fits:
                states[tried][j] = posterior.state
            shapes[j] = fits[-1][0]
            outputs.append(fits[-1][1])
        return Fit(tuple(outputs), states | {"shapes": shapes, "turn": turn})

    def restore(self, training: Training, state: State) -> Fit:
        pairs = enumerate(state["shapes"])
        return Fit(tuple(CoKriging(s).restore_output(training.output(j), state[s][j]) for j, s in pairs), state)


def _stuck(posterior: LinearPosterior, training: Training) -> bool:
    """Whether it predicts the target's runs little better than their mean does, as when tied to a useless level."""
    top = training.levels == training.fidelities.target
    errors = np.abs(posterior.kriging.leave_one_out()[0][top])
    return bool(len(errors) > 4 and np.median(errors) > 0.15 * posterior.problem.y[top].std())

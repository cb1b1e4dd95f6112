"""What an optimisation's model says of its own answer: of the cheap levels, of more budget, and of its limits."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from mfbo.acquisition import ExpectedImprovement
from mfbo.acquisition.search import explore
from mfbo.arrays import Array
from mfbo.emulator.emulator import usual_model
from mfbo.emulator.fitted import Fitted
from mfbo.emulator.validation import cross_validate
from mfbo.tasks.optimize.constrained import ConstrainedAcquisition
from mfbo.tasks.optimize.prices import COLUMNS, limiting, stretch
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate

#: The cheap levels pointed the way if they put the answer in this best share of the space, or rank runs this well.
SHORTLIST, FAITHFUL = 0.1, 0.8
#: Failing that, they paid if the error of held-out runs is this many times as large without them.
HELPFUL, FOLDS = 1.5, 5
#: Fewer runs at the target than this say little of a cheap level, or of what is left to find.
FEWEST = 4
#: A gain is worth more budget from this share of the objective's spread over the space.
WORTHWHILE = 0.003


class Insights:
    """Each is worked out when it is first read. All are the model's view, so they miss a basin that it misses."""

    def __init__(self, surrogate: OptimizationSurrogate) -> None:
        self._surrogate, self._study = surrogate, surrogate.study
        self._known = surrogate.modelled and len(surrogate.front) > 0
        self._target_runs = int(np.count_nonzero((surrogate.runs.levels == surrogate.target) & surrogate.runs.ok))

    @cached_property
    def limiting(self) -> pd.DataFrame:
        surrogate = self._surrogate
        if not self._known or surrogate.objective_count > 1:
            return pd.DataFrame(columns=COLUMNS)
        return limiting(surrogate, surrogate.estimates.rows[surrogate.front[0]])

    @cached_property
    def _foresight(self) -> tuple[float, float] | None:
        """By the cheap runs alone: the share of the space that beats the answer, and how they rank the target's."""
        surrogate = self._surrogate
        training = surrogate.training.output(0)
        cheap, top = (
            training.rows(rows) for rows in (training.levels < surrogate.target, training.levels == surrogate.target)
        )
        if not self._known or len(cheap) < 2:
            return None
        alone = surrogate.usual_model.fit(cheap, self._study.rng("foresight"), None).outputs[0]

        def predicted(features: Array) -> Array:
            return alone.mean(features, cheap.levels.max())

        others = self._study.space.features(surrogate.region.sample(500, self._study.rng("others")))
        feasible = surrogate.log_feasible(others) > np.log(0.5)
        others = others[feasible] if feasible.sum() >= 10 else others
        answer = predicted(self._study.space.features(surrogate.front_values)).min()
        foretold, correlation = predicted(top.x), np.nan
        if len(top) >= FEWEST and np.ptp(foretold) and np.ptp(top.y):
            correlation = stats.spearmanr(foretold, top.y[:, 0]).statistic
        return float(np.mean(predicted(others) <= answer)), float(correlation)

    @cached_property
    def _error_ratio(self) -> float:
        """Held-out runs' error without the cheap levels, over that with them. A biased level may still show a shape."""
        surrogate = self._surrogate
        runs = surrogate.modelled_runs
        fitted = Fitted(surrogate.usual_model, surrogate.fit, surrogate.training, runs, surrogate.names)
        try:
            return float(cross_validate(fitted, FOLDS, self._study.seed, usual_model).summary["gain"].iloc[0])
        except ValueError:
            return np.nan

    @property
    def cheap_levels_paid(self) -> bool | None:
        if self._foresight is None or self._target_runs < FEWEST:
            return None
        better, correlation = self._foresight
        return bool(better <= SHORTLIST or _faithful(better, correlation) or self._error_ratio >= HELPFUL)

    @cached_property
    def expected_gain(self) -> float | None:
        """Of the best next run at the target, on the model's scale."""
        surrogate, study = self._surrogate, self._study
        if not self._known or not study.region_known:
            return None
        gain = ConstrainedAcquisition(surrogate, ExpectedImprovement(), confirming=True)

        def score(values: Array) -> Array:
            features = study.space.features(values)
            return (
                gain(features, [surrogate.target]) + surrogate.failures.log_success(features, surrogate.target)[:, None]
            )

        anchors = np.vstack([surrogate.recommendations, surrogate.anchors])
        return float(np.exp(explore(score, surrogate.region, anchors, study.rng("prospects"))[1].max()))

    @property
    def more_budget_pays(self) -> bool | None:
        # A model of a few runs cannot rule a gain out.
        if self._target_runs < FEWEST:
            return True
        if not self._study.region_known:
            return None
        if self.expected_gain is None:
            return True
        return bool(self.expected_gain > WORTHWHILE * self._surrogate.spreads.prod())

    def in_words(self) -> dict[str, str]:
        lines = {"held back by": self._limits_in_words(), "cheap levels": self._levels_in_words()}
        return {label: text for label, text in (lines | {"more budget": self._budget_in_words()}).items() if text}

    def _limits_in_words(self) -> str:
        if not self._known or self._surrogate.objective_count > 1:
            return ""
        phrases = []
        for kind, name, side, limit, gain in self.limiting.itertuples(index=False):
            subject = {
                "bound": f"the {side} bound of {name}, {limit:g}",
                "constraint": f"the {side} limit on {name}, {limit:g}",
            }
            effect = "better runs break it" if np.isnan(gain) else f"easing it gains about {_two_digits(gain)} per unit"
            phrases.append(f"{subject.get(kind, f'input constraint {name}')} ({effect})")
        unseen = self._surrogate.region.constraints.predicates or not self._study.region_known
        return "; ".join(phrases) or ("no bound, nor any limit on an output" if unseen else "no bound or constraint")

    def _levels_in_words(self) -> str:
        if self._foresight is None:
            return ""
        (better, correlation), runs = self._foresight, self._surrogate.runs
        paid, ratio = self.cheap_levels_paid, vars(self).get("_error_ratio", np.nan)
        verdict = {
            True: "they paid",
            False: "there is no sign that they paid",
            None: "too few runs at the target to say",
        }
        findings = {
            f"Alone, they put the answer in the best {max(better, 0.01):.0%} of the space": better <= SHORTLIST,
        }
        if np.isfinite(correlation):
            ranking = f"Their rank correlation with the target's runs is {correlation:.2f}"
            findings[ranking] = _faithful(better, correlation)
        if np.isfinite(ratio):
            findings[f"Without them, the model's error is {ratio:.2g} times as large"] = ratio >= HELPFUL
        # One finding is enough for them to have paid, and the others would seem to deny it.
        shown = [finding for finding, favourable in findings.items() if favourable or not paid]
        share = runs.costs[runs.levels < self._surrogate.target].sum() / (runs.costs.sum() or 1)
        return ". ".join([verdict[paid], *shown, f"They took {share:.0%} of the spending"])

    def _budget_in_words(self) -> str:
        if self.more_budget_pays is None or not self._target_runs:
            return ""
        if not len(self._surrogate.front):
            return "needed, to find a feasible point"
        if self._target_runs < FEWEST:
            return f"likely to pay, with only {self._target_runs} of the runs at the target"
        if self.expected_gain is None:
            return "likely to pay"
        measure = self._surrogate.names[0] if self._surrogate.objective_count == 1 else "the front's hypervolume"
        verdict = "likely to pay" if self.more_budget_pays else "unlikely to pay, unless the runs have missed a basin"
        surrogate = self._surrogate
        gain = self.expected_gain / stretch(surrogate, surrogate.estimates.rows[surrogate.front[0]], 0)
        return f"{verdict}. The best next run is expected to improve {measure} by {_two_digits(gain)}"


def _two_digits(number: float) -> str:
    """As 120, and not as 1.2e+02."""
    return f"{float(f'{number:.2g}'):g}"


def _faithful(better: float, correlation: float) -> bool:
    """Runs in one basin are often ranked in reverse by chance, so a reversed level must also rank the answer last."""
    return correlation >= FAITHFUL or (correlation <= -FAITHFUL and better >= 1 - SHORTLIST)

"""How well each cheaper level follows the target level."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats

from mfbo.api.fit import fit
from mfbo.arrays import Array
from mfbo.data import Data
from mfbo.records import RunTable
from mfbo.tasks.study import Study

#: Fewer pairs than this say nothing.
FEWEST = 3
#: The most runs that are compared, and that an emulator is fitted to.
MOST_PAIRS, MOST_FITTED = 2000, 150
#: A correlation is shown if the middle 90% of its draws span at most this.
KNOWN = 0.2


@dataclass(frozen=True)
class Agreement:
    label: str
    output: str
    #: (n,) each, at the same inputs.
    cheap: Array
    target: Array
    #: (draws, n): what `cheap` might be, where it comes from an emulator for want of runs at the same inputs.
    draws: Array | None = None

    @property
    def emulated(self) -> bool:
        return self.draws is not None

    def _if_known(self, figure: Callable[[Array], Array], unit: float) -> float:
        """A figure of the level's values, or NaN if the emulator leaves it open by more than a share of `unit`."""
        low, middle, high = np.quantile(
            figure(self.cheap[None] if self.draws is None else self.draws), [0.05, 0.5, 0.95]
        )
        return float(middle) if high - low <= KNOWN * unit else np.nan

    @property
    def correlation(self) -> float:
        if not (np.ptp(self.cheap) and np.ptp(self.target)):
            return np.nan
        return self._if_known(lambda cheap: stats.pearsonr(cheap, self.target, axis=-1).statistic, 1.0)

    @property
    def bias(self) -> float:
        unit = max(self.target.std(), abs(np.mean(self.cheap - self.target)))
        return self._if_known(lambda cheap: np.mean(cheap - self.target, axis=-1), unit)


def groups(study: Study, levels: Array) -> tuple[Array, list[str]]:
    """Each level's position among a few named groups, the target last."""
    if study.fidelities.continuous:
        return np.where(levels == 1, 2, levels >= 0.5), ["cheaper half of the range", "dearer half", "target"]
    return levels.astype(int), [
        f"{name}" if isinstance(name, str) else f"fidelity {name}" for name in study.fidelities.labels
    ]


def agreements(study: Study, runs: RunTable, names: tuple[str, ...]) -> list[Agreement]:
    group, labels = groups(study, runs.levels)
    found = []
    for column, name in enumerate(names):
        y = runs.outputs[:, column]
        *cheaper, target = (np.flatnonzero((group == j) & np.isfinite(y)) for j in range(len(labels)))
        target = target[-MOST_PAIRS:]
        for label, cheap in zip(labels, cheaper, strict=False):
            if min(len(cheap), len(target)) < FEWEST:
                continue
            near = cheap[np.isin(runs.values[cheap, 0], runs.values[target, 0])][-50 * MOST_PAIRS :]
            known = {runs.values[row].tobytes(): y[row] for row in near}
            paired = np.array([known.get(runs.values[row].tobytes(), np.nan) for row in target])
            shared = np.isfinite(paired)
            if shared.sum() >= max(FEWEST, min(len(target) / 2, 20)):
                found.append(Agreement(label, name, paired[shared], y[target[shared]]))
                continue
            # Fitted to this level alone: a joint model would lean towards the target, and flatter the level.
            cheap = cheap[np.linspace(0, len(cheap) - 1, min(len(cheap), MOST_FITTED)).astype(int)]
            seen, asked = (study.space.features(runs.values[rows]) for rows in (cheap, target[-MOST_FITTED:]))
            box = [(low, max(high, low + 1)) for low, high in np.quantile(np.vstack([seen, asked]), [0, 1], axis=0).T]
            emulator = fit(Data.from_arrays([seen], [y[cheap]]), space=box)
            draws = emulator.sample(asked, 200, seed=0)
            found.append(Agreement(label, name, np.median(draws, axis=0), y[target[-MOST_FITTED:]], draws))
    return found

"""What the user asked of an integration, checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfbo import checks
from mfbo.arrays import Array
from mfbo.fidelities import Fidelities
from mfbo.records import SINGLE_OUTPUT, output_names
from mfbo.tasks.base import Stop
from mfbo.tasks.study import Study

METHODS = ("auto", "quadrature", "mc", "mfmc", "mlmc", "mlblue")
TOLERANCE_MET = Stop("the tolerance is met")
#: Quadrature fits a model to each output at every step, so it takes no more than this.
MOST_MODELLED = 256
#: One figure for every output, or one for each by name.
ByOutput = float | Mapping[str, float]


@dataclass(frozen=True)
class Settings:
    method: str
    outputs: tuple[str, ...] | None
    tolerance: float | dict[str, float] | None
    sobol: bool
    emulator: bool
    known_means: dict[Any, float | dict[str, float]]
    pilot: int | None

    @staticmethod
    def of(
        method: Any, outputs: Any, tolerance: Any, sampling: Any, emulator: Any, known_means: Any, pilot: Any
    ) -> "Settings":
        checks.one_of("method", method, METHODS)
        checks.one_of("sampling", sampling, (None, "random", "sobol"))
        if emulator is not None and not isinstance(emulator, bool):
            raise TypeError(f"emulator must be True or False, not {emulator!r}. Give runs as data= or a model=.")
        if known_means is not None and not isinstance(known_means, Mapping):
            raise TypeError(f"known_means must be a dict such as {{'coarse': 1.5}}, by fidelity, not {known_means!r}.")
        if known_means and method not in ("auto", "mc"):
            raise ValueError(f"known_means={known_means!r} needs method='auto' or 'mc', not {method!r}.")
        for name, value in {"sampling": sampling, "emulator": emulator, "pilot": pilot}.items():
            if method == "quadrature" and value is not None:
                raise ValueError(f"{name}={value!r} is for the sampling methods: drop it, or method='quadrature'.")
        names = [outputs] if isinstance(outputs, str) else outputs
        if names is not None and not (isinstance(names, Sequence) and names and all(isinstance(n, str) for n in names)):
            raise TypeError(f"outputs must be an output's name or a list of names, not {outputs!r}.")
        return Settings(
            method,
            None if names is None else tuple(dict.fromkeys(names)),
            None if tolerance is None else _by_output("tolerance", tolerance, checks.positive),
            sobol=method == "auto" if sampling is None else sampling == "sobol",
            emulator=method == "auto" if emulator is None else emulator,
            known_means={
                fidelity: _by_output(f"known_means[{fidelity!r}]", mean, checks.finite)
                for fidelity, mean in (known_means or {}).items()
            },
            pilot=None if pilot is None else checks.whole("pilot", pilot, least=0),
        )

    @property
    def rule(self) -> str:
        """How the groups' weights are found."""
        return self.method if self.method in ("mfmc", "mlmc") else "mlblue"

    def needs(self, names: tuple[str, ...]) -> tuple[str, ...]:
        tolerated = self.tolerance if isinstance(self.tolerance, dict) else ()
        if names == (SINGLE_OUTPUT,) and len({*(self.outputs or ()), *tolerated}) <= 1:
            return names
        for name in self.outputs or ():
            checks.one_of("outputs", name, names)
        for name in tolerated:
            checks.one_of("tolerance's output", name, self.outputs or names)
        for mean in self.known_means.values():
            if not isinstance(mean, dict) and len(self.outputs or names) > 1:
                raise ValueError(f"known_means has the one figure {mean} for the outputs {names}: give a dict by name.")
        if self.method == "quadrature" and len(self.outputs or names) > MOST_MODELLED:
            raise ValueError(
                f"method='quadrature' takes at most {MOST_MODELLED} outputs, not {len(self.outputs or names):,}: "
                "choose some with outputs=, or use a sampling method such as 'auto'."
            )
        return self.outputs or names

    def integrated(self, study: Study) -> tuple[str, ...]:
        """The outputs that were asked for, or else all that the finest level to answer returns."""
        answered = [e for e in study.evaluations if e.ok.any()] or [e for e in study.given if e.ok.any()]
        finest = max((e.request.level for e in answered), default=0)
        return self.outputs or output_names([e for e in answered if e.request.level == finest])

    def tolerances(self, names: Sequence[str]) -> Array:
        """(outputs,), infinite where none was asked."""
        if isinstance(self.tolerance, dict) and tuple(names) != (SINGLE_OUTPUT,):
            return np.array([self.tolerance.get(name, np.inf) for name in names])
        tolerance = min(self.tolerance.values()) if isinstance(self.tolerance, dict) else self.tolerance
        return np.full(len(names), tolerance or np.inf)

    def known(self, fidelities: Fidelities, name: str | None = None) -> dict[int, float]:
        """The known means of the output `name` by rung; without it, of any output."""
        rungs, means = fidelities.ladder if self.known_means else [], {}
        for fidelity, mean in self.known_means.items():
            if (level := fidelities.level(fidelity)) not in rungs[:-1]:
                cheap = [fidelities.label(rung) for rung in rungs[:-1]]
                raise ValueError(f"known_means names {fidelity!r}, but it must name a cheap level: one of {cheap}.")
            if not isinstance(mean, dict) or name is None or name in mean:
                means[rungs.index(level)] = mean.get(name or "", np.nan) if isinstance(mean, dict) else mean
        return means


def _by_output(name: str, value: Any, check: Any) -> Any:
    if isinstance(value, Mapping) and value:
        return {output: check(f"{name}[{output!r}]", entry) for output, entry in value.items()}
    return check(name, value)

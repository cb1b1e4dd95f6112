"""Draws from the posterior by either method, in the one form that a result needs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from mfbo.arrays import Array
from mfbo.records import RunTable
from mfbo.samplers.diagnostics import LEAST_DRAWS, burn_in
from mfbo.samplers.ensemble import sample_ensemble
from mfbo.tasks.calibrate.chains import Trace, before_chains
from mfbo.tasks.calibrate.problem import Problem
from mfbo.tasks.calibrate.surrogate import CalibrationSurrogate
from mfbo.tasks.study import Study

#: An emulator that can move a posterior mean by more standard deviations than this is too uncertain.
TOO_UNCERTAIN = 0.3
#: So is one whose error multiplies a standard deviation by more than this.
TOO_WIDE = 1.5
#: Strays lie where the emulator's doubt is so many nats above what it is for all but this share of the posterior.
STRAY_DOUBT, STRAY_SHARE = 2.0, 0.02
TOO_SHORT = "The chains have not converged: they have made {} steps"


@dataclass(frozen=True, eq=False)
class ParameterDraws:
    #: (chains, draws, dim)
    draws: Array
    #: Rows of the flattened draws -> the target's outputs there, (n, m).
    outputs: Callable[[Array], Array] = np.asarray
    #: Reasons not to trust the draws, as sentences.
    warnings: tuple[str, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def nothing(
        problem: Problem, why: str = "The runs so far have not found the posterior: raise the budget."
    ) -> "ParameterDraws":
        return ParameterDraws(np.empty((1, 0, problem.dim)), warnings=(f"There are no samples. {why}",))


def _without_strays(surrogate: CalibrationSurrogate, rng: np.random.Generator) -> Array:
    """Draws that leave out regions whose small mass is only the emulator's ignorance.

    That mass is the slight chance of another mode. Far from a narrow posterior, it would be most of the variance.
    """
    particles = surrogate.particles(400 + 50 * surrogate.problem.dim)
    doubt = surrogate.doubt(particles)
    most = float(np.quantile(doubt, 1 - STRAY_SHARE, method="lower")) + STRAY_DOUBT
    return sample_ensemble(lambda z: surrogate.log_likelihood(z, most_doubt=most), particles[doubt <= most], rng)


def from_emulator(surrogate: CalibrationSurrogate) -> ParameterDraws:
    study, problem = surrogate.study, surrogate.problem
    if not surrogate.modelled:
        return ParameterDraws.nothing(problem)
    rng = study.rng("posterior")
    draws = _without_strays(surrogate, rng)
    flat = draws.reshape(-1, problem.dim)
    few = rng.permutation(flat)[:128]
    error = surrogate.error(few)
    runs, warnings = surrogate.target_runs, []
    if error > TOO_UNCERTAIN or runs < 3:
        warnings.append(
            f"The emulator is too uncertain: after {runs} runs at the target level, its error can move the means by "
            f"{error:.2g} standard deviations, and it widens the intervals. Raise the budget."
        )
    elif (widening := (flat.std(axis=0) / np.maximum(surrogate.spread(few), 1e-300)).max()) > TOO_WIDE:
        warnings.append(
            f"The emulator is too uncertain: after {runs} runs at the target level, its error makes a standard "
            f"deviation {widening:.2g} times as large. Raise the budget."
        )
    left_out = float(np.linalg.norm(np.sqrt(surrogate.components.remainder) / surrogate.components.noise))
    if left_out > 1:
        warnings.append(
            'The emulator is too uncertain: a few components cannot describe these outputs. Use method="mlda".'
        )

    def outputs(rows: Array) -> Array:
        # A draw's outputs are the emulator's prediction there, updated by the measurements.
        mean, variance = surrogate.components.bounded(*surrogate.predicted(problem.features(flat[rows])))
        aim = -surrogate.components.offset @ surrogate.components.projection
        shrink = 1 / (1 + variance)
        noise = np.sqrt(variance * shrink) * study.rng("outputs").standard_normal(mean.shape)
        return surrogate.likelihood.outputs(surrogate.residuals(aim + shrink * (mean - aim) + noise))

    return ParameterDraws(
        draws,
        outputs,
        tuple(warnings),
        {
            "emulator_error": error,
            "failing_share": surrogate.failing_share(flat[::8]),
            "components": len(surrogate.fit.outputs),
        },
    )


def stand_in(surrogate: CalibrationSurrogate, reason: str) -> ParameterDraws:
    """The emulator's answer, in place of chains that have none."""
    estimate = from_emulator(surrogate)
    warning = f"{reason}, so these samples are the emulator's. Raise the budget."
    return replace(estimate, warnings=(warning, *estimate.warnings))


def from_chains(study: Study, problem: Problem, plan: dict[str, Any], trace: Trace) -> ParameterDraws:
    if len(trace.states) < 2 * LEAST_DRAWS:
        reason = TOO_SHORT.format(len(trace.states))
        if plan["emulator"]:
            return stand_in(CalibrationSurrogate(before_chains(study, plan), problem), reason)
        return ParameterDraws.nothing(problem, f"{reason}. Raise the budget.")
    draws, status = trace.states.swapaxes(0, 1), trace.status
    start = burn_in(draws)
    kept = draws[:, start:]

    def outputs(rows: Array) -> Array:
        # Every draw is a point where the target was run.
        at_target = [own for own in study.evaluations if own.request.level == study.fidelities.target and own.ok.any()]
        runs = RunTable.of(at_target, problem.gaussian.measurements.names, study.space)
        values = problem.values(kept.reshape(-1, problem.dim)[rows])
        return runs.outputs[runs.ok][KDTree(runs.values[runs.ok]).query(values)[1]]

    details = {
        "acceptance": float((np.diff(kept[..., 0]) != 0).mean()),
        "route": ["emulator" if level is None else study.fidelities.label(level) for level in status["route"]],
        "subchains": status["subchains"],
        "dropped": start,
        "zero_density": status["zero_density"],
    }
    warning = "The posterior has several modes, and some may have been missed: begin again with a larger budget."
    return ParameterDraws(kept, outputs, (warning,) * status["lacks_modes"], details)

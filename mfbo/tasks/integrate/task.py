"""The integration task."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from scipy.stats import qmc

from mfbo.estimators.pilot import FEWEST_RUNS
from mfbo.models.base import State
from mfbo.space.copula import Copula, Correlations, CorrelationsLike
from mfbo.space.region import Region
from mfbo.tasks.base import Proposal, Stop, Wait
from mfbo.tasks.integrate.plan import is_sampled
from mfbo.tasks.integrate.quadrature import Quadrature
from mfbo.tasks.integrate.result import IntegrationResult
from mfbo.tasks.integrate.sampler import Sampler
from mfbo.tasks.integrate.settings import MOST_MODELLED, ByOutput, Settings
from mfbo.tasks.study import Study

#: By fidelity: one mean, or one for each output by name.
KnownMeans = Mapping[Any, ByOutput]
MOST_LEVELS = 64


class Integrate:
    """Estimate the target level's expectation under the inputs' distribution.

    Parameters
    ----------
    method
        "auto"; Bayesian "quadrature"; plain ("mc"), multi-fidelity ("mfmc") or multilevel ("mlmc") Monte Carlo; or the
        multilevel best linear unbiased estimator ("mlblue").
    outputs
        The name, or names, of the outputs to integrate. By default, all.
    tolerance
        Stop once the standard error is below this; a dict gives one for each output. With "mlmc" it bounds the root
        mean squared error, and finer levels are run only as the bias needs them.
    sampling
        "sobol" (scrambled replicates) or "random". "auto" uses the first, and the named methods the second.
    emulator
        Whether emulators serve as control variates, each fitted to other runs than those that correct it. "auto" uses
        them, and the named methods do not.
    known_means
        The exact means of cheap levels, by fidelity, which make them control variates. For "auto" and "mc".
    pilot
        The number of inputs at which every level is run to plan the rest. By default it follows from the budget.
    correlations
        Rank correlations by pair of inputs, such as {("load", "span"): 0.6}.

    Examples
    --------
    >>> loop = mfbo.Loop(mfbo.tasks.Integrate("mc"), [(0, 1)], costs=1, budget=100, seed=0)
    >>> while (request := loop.ask()) is not None:
    ...     _ = loop.tell(request, request.x[0] ** 2)
    >>> bool(abs(loop.result().mean - 1 / 3) < 0.1)
    True
    """

    def __init__(
        self,
        method: str = "auto",
        *,
        outputs: str | Sequence[str] | None = None,
        tolerance: ByOutput | None = None,
        sampling: str | None = None,
        emulator: bool | None = None,
        known_means: KnownMeans | None = None,
        pilot: int | None = None,
        correlations: CorrelationsLike = None,
    ) -> None:
        # A store keeps them as pairs, since JSON's keys are text.
        pairs = isinstance(known_means, list) and all(isinstance(p, list) and len(p) == 2 for p in known_means)
        known = dict(known_means) if pairs else known_means  # type: ignore[arg-type]
        self._settings = Settings.of(method, outputs, tolerance, sampling, emulator, known, pilot)
        self.correlations = Correlations.of(correlations)

    def __repr__(self) -> str:
        return f"Integrate({self._settings.method!r})"

    def describe(self) -> State:
        """:meta private:"""
        settings = self._settings
        outputs = settings.outputs and [*settings.outputs]
        described = {"task": "integrate", "method": settings.method, "outputs": outputs} | self.correlations.describe()
        if settings.method == "quadrature":
            return described
        return described | {
            "sampling": "sobol" if settings.sobol else "random",
            "emulator": settings.emulator,
            "known_means": [[fidelity, mean] for fidelity, mean in settings.known_means.items()],
        }

    def planner(self, study: Study) -> "Integrator":
        """:meta private:"""
        return Integrator(study, self._settings, self.correlations)


class Integrator:
    def __init__(self, study: Study, settings: Settings, correlations: Correlations) -> None:
        _check(study, settings)
        self.space = Copula(study.space, correlations).joint if correlations else study.space
        study = replace(study, space=self.space)
        self.settings, self.sampler, self.region = settings, Sampler(study, settings), Region(study.space)
        self._latest: tuple[tuple, IntegrationResult] | None = None

    def needs(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return self.settings.needs(names)

    def _by_quadrature(self, study: Study) -> bool:
        settings = self.settings
        if settings.method != "auto":
            return settings.method == "quadrature"
        latest = study.pending[-1] if study.pending else study.evaluations[-1].request if study.evaluations else None
        cost = study.fidelities.cost(study.fidelities.target)
        if (latest and is_sampled(latest)) or cost is None or not settings.emulator or not study.space.free.any():
            return False
        # Too few runs give no error bar of their own, so a model is trusted instead.
        # Runs that a smaller budget chose for quadrature cannot be averaged, so only what is left of it counts.
        return not study.affords(FEWEST_RUNS * cost) and len(settings.integrated(study)) <= MOST_MODELLED

    def propose(self, study: Study) -> Proposal | Stop | Wait:
        study = replace(study, space=self.space)
        if self._by_quadrature(study):
            return Quadrature(study, self.region, self.settings).propose()
        return self.sampler.propose(study)

    def result(self, study: Study) -> IntegrationResult:
        # The progress bar, the store and the caller all read the last result, whose emulators take time to fit.
        key = (len(study.evaluations), study.next_id, study.stop_reason)
        if self._latest is None or self._latest[0] != key:
            study = replace(study, space=self.space)
            self._latest = key, IntegrationResult(study, self.settings, self._by_quadrature(study))
        return self._latest[1]


def _check(study: Study, settings: Settings) -> None:
    method, fidelities = settings.method, study.fidelities
    settings.known(fidelities)
    if study.acquisition is not None and (method != "quadrature" or not callable(study.acquisition)):
        raise ValueError(
            f"acquisition={study.acquisition!r} cannot be used with method={method!r}: "
            "only method='quadrature' takes one, as a function of a LookAhead."
        )
    if study.model is not None and method != "quadrature" and not settings.emulator:
        raise ValueError(f"model={study.model!r} would go unused by method={method!r}: add emulator=True, or drop it.")
    if method == "quadrature" and not study.space.free.any():
        raise ValueError("method='quadrature' needs an input that varies: use a sampling method, such as 'mlmc'.")
    if settings.sobol and study.space.dim > qmc.Sobol.MAXDIM:
        raise ValueError(f"Sobol points have at most {qmc.Sobol.MAXDIM} inputs: use sampling='random'.")
    if fidelities.count > MOST_LEVELS:
        raise ValueError(f"integrate takes at most {MOST_LEVELS} levels, not {fidelities.count}: leave some out.")
    cost = fidelities.cost(fidelities.target)
    if cost and settings.pilot and settings.pilot * sum(fidelities.costs or ()) > 0.9 * study.budget:
        raise ValueError(f"pilot={settings.pilot} would take over 90% of budget={study.budget:g}: lower it.")
    study.check_data(settings.needs)

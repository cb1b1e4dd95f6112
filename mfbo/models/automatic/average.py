"""Bayesian model averaging over the forms that one level might take."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy import special

from mfbo.arrays import Array
from mfbo.gp.fitting import AUTO_KERNELS, QUICK, SEARCH_RUNS, Mode, most_probable, polished
from mfbo.gp.laplace import Laplace, affordable
from mfbo.gp.scaling import NOISELESS, Scaling
from mfbo.models.base import State
from mfbo.models.chain.forms import GENTLE, NUGGET, Form
from mfbo.models.chain.link import LevelRuns, Link, fit_links, refined
from mfbo.models.chain.member import Member
from mfbo.models.chain.posterior import ChainPosterior
from mfbo.models.chain.propagation import Propagation

#: The prior chance that the levels below are of no use. Forms without a parent share it, and the others the rest.
UNRELATED = 0.1
#: A level is regressed on at most this many others at once.
MOST_PARENTS = 4


class ModelAverage:
    """Of the next level of `chain`. `start` is the state of a fit to similar runs.

    `shortlist` names the only forms to try, besides the plainest with and without a parent.
    """

    def __init__(
        self,
        chain: Propagation,
        runs: LevelRuns,
        rng: np.random.Generator,
        start: State | None,
        shortlist: Collection[str] | None,
    ) -> None:
        self.chain, self.runs, self.rng, self.start, self.shortlist = chain, runs, rng, start, shortlist
        self.level, self.subset = len(chain.levels), runs.subset(SEARCH_RUNS, rng)
        self.fits: dict[Form, tuple[Link, Laplace]] = {}

    def explore(self, parents: list[int], scaling: Scaling) -> None:
        """Try the level alone, each of `parents`, every form of the best, and more parents for as long as they help."""
        self._try(Form("alone"))
        training = self.runs.training
        # A skew takes several runs to show, and declared noise is on the output's own scale.
        if len(np.unique(training.y)) >= 8 and not self.runs.constant and not (training.noise_std > 0).any():
            self._try(Form("warped"))
        if not parents:
            return
        smooth = AUTO_KERNELS[:1]
        screened = {p: max(self._try(Form(kind, (p,)), smooth) for kind in ("linear", "nonlinear")) for p in parents}
        first, *others = sorted(parents, key=lambda parent: (-screened[parent], -parent))
        for kind in ("linear", "varying", "nonlinear"):
            self._try(Form(kind, (first,)))
        # Only levels in the same units can differ by a mere correction.
        if 0.1 < scaling.scales[first] / scaling.scales[self.level] < 10:
            self._try(Form("additive", (first,)).with_rho(1.0, self.level, scaling))
        # A discrepancy is often close to a plane. It takes a few runs to show that.
        if len(self.runs) > 4:
            for form in [own for own in self.fits if own.kind in ("additive", "linear") and own.parents == (first,)]:
                self._try(form, [GENTLE])
        chosen: tuple[int, ...] = (first,)
        best = self._try(Form("linear", chosen), smooth)
        for parent in others:
            if len(chosen) < MOST_PARENTS and (more := self._try(Form("linear", (*chosen, parent)), smooth)) > best:
                chosen, best = (*chosen, parent), more
        self._try(Form("linear", chosen))

    def allow_for_roughness(self) -> None:
        """Where the noise is declared, nothing else can take up fine detail, so the best form tries a nugget."""
        if np.isnan(self.runs.training.noise_std).any() or self.runs.constant or self.runs.empty:
            return
        best = max(self.fits, key=lambda form: self.fits[form][1].log_evidence)
        # Roughness can pass for a skew, so the plain form is tried as well.
        for kind in dict.fromkeys([best.kind, best.kind if best.parents else "alone"]):
            link = Link.of(self.chain, self.subset, replace(best, kind=kind, kernel=NUGGET))
            logit, start = link.covariance.slices[0].stop - 1, link.prior.centre.copy()
            start[logit] = -5.0
            mode = _continued(link, start)
            if special.expit(mode.parameters[logit]) > NOISELESS**2:
                self.fits[link.form] = mode.problem, Laplace.of(mode.problem, mode.parameters)

    def _try(self, form: Form, kernels: Collection[str] = AUTO_KERNELS) -> float:
        """The best log evidence of `form` under `kernels`, each of which is fitted unless it has been."""
        admitted = [own for kernel in kernels if self._admits(own := replace(form, kernel=kernel))]
        for own in admitted:
            if own not in self.fits:
                mode = self._fitted(Link.of(self.chain, self.subset, own))
                self.fits[own] = mode.problem, Laplace.of(mode.problem, mode.parameters)
        return max((self.fits[own][1].log_evidence for own in admitted), default=-np.inf)

    def _admits(self, form: Form) -> bool:
        plainest = form in (Form("alone", (), "matern52"), Form("linear", form.parents, "rbf"))
        return self.shortlist is None or plainest or form.name in self.shortlist

    def _fitted(self, link: Link) -> Mode[Link]:
        """A form that differs from a fitted one only in its kernel or its warp starts where that one ended."""
        form = link.form
        twin = self.fits.get(replace(form, kernel=AUTO_KERNELS[0]) if form.parents else replace(form, kind="alone"))
        if twin and form.kernel != GENTLE:
            return _continued(link, link.converted(twin[1].mode, twin[0]))
        return fit_links({form.name: link}, self.rng, 3, ChainPosterior.saved(self.start, self.level))[0]

    @property
    def evidence(self) -> dict[str, float]:
        return {form.name: laplace.log_evidence for form, (_, laplace) in self.fits.items()}

    def _weights(self) -> Array:
        linked = np.array([bool(form.parents) for form in self.fits])
        prior = np.where(linked, (1 - UNRELATED) / max(linked.sum(), 1), UNRELATED / (~linked).sum())
        return special.softmax(np.log(prior) + [*self.evidence.values()])

    def members(self, draws: int) -> list[Member]:
        """About `draws` of them, shared among the forms by their weights."""
        weights = self._weights()
        if self.subset is not self.runs:
            return [self._best_on_all_runs(weights)]
        counts = np.floor(weights * affordable(draws, len(self.runs)) + 0.8).astype(int) * (draws > 1)
        counts[weights.argmax()] = max(counts[weights.argmax()], 1)
        weights /= weights[counts > 0].sum()
        return [
            Member(link, parameters, weight / count)
            for (link, laplace), weight, count in zip(self.fits.values(), weights.tolist(), counts, strict=True)
            for parameters in (laplace.draws(count, self.rng) if count != 1 else [laplace.mode])
        ]

    def _best_on_all_runs(self, weights: Array) -> Member:
        """So many runs leave little to average over, but may overturn the choice of kernel that a subset made."""
        leader = list(self.fits)[weights.argmax()]
        rivals = [
            Mode(form.name, Link.of(self.chain, self.runs, form, link.pilot), laplace.mode, laplace.log_evidence)
            for form, (link, laplace) in self.fits.items()
            if replace(form, kernel=leader.kernel) == leader
        ]
        best = polished(sorted(rivals, key=lambda mode: -mode.log_density), self.rng)[0]
        return Member(best.problem.guided(best.parameters), best.parameters)


def _continued(link: Link, start: Array) -> Mode[Link]:
    return refined(Mode(link.form.name, link, *most_probable(link.log_likelihood, link.prior, [start], *QUICK)))

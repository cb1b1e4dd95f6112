"""Bayesian model averaging over the forms that one level might take."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from mfbo.arrays import Array
from mfbo.gp.fitting import AUTO_KERNELS, SEARCH_RUNS, Mode, polished
from mfbo.gp.laplace import Laplace, affordable
from mfbo.gp.scaling import Scaling
from mfbo.models.base import State
from mfbo.models.chain.displacement import MAPPING_RUNS, likeliest_mapping
from mfbo.models.chain.forms import BENT, GENTLE, INHERITED, NUGGET, RIDGE, SEPARABLE, Form
from mfbo.models.chain.link import LevelRuns, Link, continued, fit_link
from mfbo.models.chain.member import Member
from mfbo.models.chain.posterior import ChainPosterior
from mfbo.models.chain.propagation import Propagation

#: The prior chance that the levels below are of no use. Forms without a parent share it, and the others the rest.
UNRELATED = 0.1
#: A log Bayes factor that settles a choice (Kass and Raftery, 1995).
VERY_STRONG = 5.0
#: A level is regressed on at most this many others at once.
MOST_PARENTS = 4
#: The kinds and kernels that are tried on a level's best parent.
LINKS = [
    ("additive", INHERITED),
    ("similar", INHERITED),
    ("linear", GENTLE),
    ("additive", GENTLE),
    ("quadratic", "matern52"),
    ("nonlinear", "rbf"),
]


def in_units(form: Form, level: int, scaling: Scaling) -> Form:
    """With the coefficient that its kind fixes, if it does."""
    rho = {"additive": 1.0, "similar": 0.0}.get(form.kind)
    return form if rho is None else form.with_rho(rho, level, scaling)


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
        self.chain, self.runs, self.rng, self.shortlist = chain, runs, rng, shortlist
        self.level, self.subset = len(chain.levels), runs.subset(SEARCH_RUNS, rng)
        self.warm = ChainPosterior.saved(start, self.level)
        # A skew takes several runs to show, and declared noise is on the output's own scale.
        varied = len(np.unique(runs.training.y)) >= 8 and not runs.constant
        self.may_warp = varied and not (runs.training.noise_std > 0).any()
        self.fits: dict[Form, tuple[Mode[Link], Laplace]] = {}

    def explore(self, parents: list[int], scaling: Scaling) -> None:
        """Try the level alone and on its `parents`, and then elaborate the best form step by step."""
        alone = Form("alone")
        self._try(alone, restarts=2 if parents else 3)
        self._try(Form("alone", (), "matern52"), alone)
        if self.may_warp:
            for plain in [*self.fits]:
                self._try(replace(plain, kind="warped"), plain)
        if parents:
            self._link(parents, scaling)
        if not self.runs.constant and not self.runs.empty:
            self._elaborate()

    def _link(self, parents: list[int], scaling: Scaling) -> None:
        """Screen each parent, try every form on the best, and add more parents for as long as they help."""
        screened = {
            p: max(self._try(Form(kind, (p,)), restarts=3) for kind in ("linear", "nonlinear")) for p in parents
        }
        first, *others = sorted(parents, key=lambda parent: (-screened[parent], -parent))
        # Only levels in the same units can differ by a mere correction, and it takes a few runs to show a plane.
        same_units = 0.1 < scaling.scales[first] / scaling.scales[self.level] < 10
        # A level's kernel alone is worth borrowing only if it has seen far more runs.
        wanted = {"additive": same_units, "similar": len(self.chain.training(first)) >= 3 * len(self.runs)}
        for kind, kernel in LINKS:
            if wanted.get(kind, True) and (len(self.runs) > 4 or kernel != GENTLE):
                self._try(in_units(Form(kind, (first,), kernel), self.level, scaling))
        self._displace(first)
        chosen: tuple[int, ...] = (first,)
        best = self._try(Form("linear", chosen))
        for parent in others:
            if len(chosen) < MOST_PARENTS and (more := self._try(Form("linear", (*chosen, parent)), restarts=2)) > best:
                chosen, best = (*chosen, parent), more

    def _displace(self, parent: int) -> None:
        """Try the parent at shifted and stretched inputs, with and without a warp."""
        ancestor, rival = self.chain.ancestor(parent), max(self.fits, key=self._try)
        form = Form("displaced", (parent,), INHERITED)
        if not (ancestor and self._admits(form) and len(self.runs) > 4 and not self.runs.constant):
            return
        some = self.runs.subset(MAPPING_RUNS, self.rng).training
        form = replace(form, mapping=likeliest_mapping(ancestor.mean, some, self.rng))
        self._try(form)
        if self.may_warp and form.mapping:
            self._leads(replace(form, kind="warped-displaced"), rival, form)
        self._leads(form, rival)

    def _elaborate(self) -> None:
        """Each addition to the best kernel of the level's own is kept if it raises the evidence."""
        best = max((form for form in self.fits if form.kernel in AUTO_KERNELS), key=self._try)
        best = max([replace(best, kernel=kernel) for kernel in AUTO_KERNELS], key=partial(self._try, source=best))
        alone = max((form for form in self.fits if not form.parents), key=self._try)
        # An addition would help the level alone as much, and must not be what makes a weak link lead.
        best = best if self._try(best) - self._try(alone) > VERY_STRONG else alone
        runs, width = self.subset.training.x.shape
        # Bends and a ridge have a parameter for each input, which a few runs could fit to anything.
        many = runs >= 4 * width + 8
        for extra, wanted in {BENT: many, RIDGE: many and width > 1, SEPARABLE: runs >= 8}.items():
            if wanted and self._leads(form := replace(best, extras=(*best.extras, extra)), best, best):
                best = form
        # Where the noise is declared, nothing else can take up fine detail. Roughness can pass for a skew.
        if not np.isnan(self.runs.training.noise_std).any():
            for source in dict.fromkeys([best, best if best.parents else Form("alone")]):
                self._leads(replace(source, extras=(*source.extras, NUGGET)), source, source)

    def _leads(self, form: Form, rival: Form, source: Form | None = None) -> bool:
        """Try a form that makes predictions slower, and keep it only if it has more evidence than its `rival`."""
        if not (leads := self._try(form, source) > self._try(rival)):
            self.fits.pop(form, None)
        return leads

    def _try(self, form: Form, source: Form | None = None, restarts: int = 1) -> float:
        """The log evidence of `form`, which is fitted unless it has been: from the mode of a simpler `source`."""
        if form not in self.fits and self._admits(form):
            link = Link.of(self.chain, self.subset, form)
            before = source and self.fits[source][0]
            mode = continued(link, before) if before else fit_link(link, self.rng, restarts, self.warm)
            # Chance gains half a nat for each added parameter. With less, the evidence is not worth working out.
            added = len(mode.parameters) - len(before.parameters) if before and form.extras else 0
            if before and added and mode.log_density < before.log_density + added / 2:
                return -np.inf
            self.fits[form] = mode, Laplace.of(mode.problem, mode.parameters)
        return self.fits[form][1].log_evidence if form in self.fits else -np.inf

    def _admits(self, form: Form) -> bool:
        """Whether it is one of the plainest, or on the way to one on the shortlist."""
        if self.shortlist is None or form in (
            Form("alone"),
            Form("alone", (), "matern52"),
            Form("linear", form.parents),
        ):
            return True
        return any(
            form.kind in (own.kind, own.kind.removeprefix("warped-"))
            and (own.parents, own.extras[: len(form.extras)]) == (form.parents, form.extras)
            and (own.kernel == form.kernel or {own.kernel, form.kernel} == {*AUTO_KERNELS})
            for own in map(Form.named, self.shortlist)
        )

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
            Member(mode.problem, parameters, weight * repeats / count)
            for (mode, laplace), weight, count in zip(self.fits.values(), weights.tolist(), counts, strict=True)
            if count
            for parameters, repeats in zip(
                *np.unique(laplace.draws(count, self.rng) if count > 1 else [laplace.mode], axis=0, return_counts=True),
                strict=True,
            )
        ]

    def _best_on_all_runs(self, weights: Array) -> Member:
        """So many runs leave little to average over, but may overturn the choice of kernel that a subset made."""
        mode, laplace = [*self.fits.values()][weights.argmax()]
        link = mode.problem
        shapes = AUTO_KERNELS if link.form.kernel in AUTO_KERNELS else (link.form.kernel,)
        forms = [replace(link.form, kernel=shape) for shape in shapes]
        rivals = [Mode(own.name, Link.of(self.chain, self.runs, own, link.pilot), laplace.mode, 0.0) for own in forms]
        best = polished(rivals, self.rng)[0]
        return Member(best.problem.guided(best.parameters), best.parameters)

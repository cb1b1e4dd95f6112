"""The forms that one level might take, each with its evidence, and the members that result."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from mfbo.arrays import Array
from mfbo.models.base import State
from mfbo.models.chain.forms import Form
from mfbo.models.chain.link import Link, Runs
from mfbo.models.chain.member import Member
from mfbo.models.chain.posterior import ChainPosterior
from mfbo.models.chain.search import on_all_runs, search, starts_for
from mfbo.models.chain.sweep import Sweep
from mfbo.models.cokriging import SEARCH_RUNS
from mfbo.models.hyperparameters import Laplace, caution
from mfbo.models.scaling import Scaling

KERNELS = ("rbf", "matern52")
#: Log prior odds. People supply a cheap level because they expect it to help, and a link can still learn to ignore it.
ODDS = {"alone": -4.0, "warped": -5.0, "additive": 0.5, "linear": 0.0, "varying": 1.5, "nonlinear": 0.0}
#: A level is regressed on at most this many others at once.
MOST_PARENTS = 4


def noiseless(mode: Array, noise: slice) -> Array:
    """Which parameters are noise that the runs show no sign of. Holding them keeps a deterministic fit exact."""
    held = np.zeros(len(mode), bool)
    held[noise] = mode[noise] < np.log(1e-3)
    return held


def affordable(draws: int, runs: int) -> int:
    """More runs make each draw dearer and the hyperparameters surer."""
    return max(round(draws * min(1.0, 60 / runs)), 1)


@dataclass(frozen=True, eq=False)
class Entry:
    link: Link
    laplace: Laplace


class Contest:
    """Among the forms of the next level of `sweep`. `start` is the state of a fit to similar runs.

    `shortlist` names the only forms to try, besides the plainest with and without a parent.
    """

    def __init__(
        self, sweep: Sweep, runs: Runs, rng: np.random.Generator, start: State | None, shortlist: Collection[str] | None
    ) -> None:
        self.sweep, self.runs, self.rng, self.start, self.shortlist = sweep, runs, rng, start, shortlist
        self.level, self.sample = len(sweep.levels), runs.at_most(SEARCH_RUNS, rng)
        self.entries: dict[Form, Entry] = {}

    def hold(self, parents: list[int], scaling: Scaling) -> None:
        """Try the level alone, each of `parents`, every form of the best, and more parents for as long as they help."""
        self._enter(Form("alone", (), kernel) for kernel in KERNELS)
        training = self.runs.training
        # A skew takes several runs to show, and declared noise is on the output's own scale.
        if len(np.unique(training.y)) >= 8 and not self.runs.constant and not (training.noise_std > 0).any():
            self._enter(Form("warped", (), kernel) for kernel in KERNELS)
        if not parents:
            return
        screened = {p: self._enter(Form(kind, (p,), "rbf") for kind in ("linear", "nonlinear")) for p in parents}
        first, *others = sorted(parents, key=lambda parent: (-screened[parent], -parent))
        forms = [Form(kind, (first,)) for kind in ("linear", "varying", "nonlinear")]
        # Only levels in the same units can differ by a mere correction.
        if 0.1 < scaling.scales[first] / scaling.scales[self.level] < 10:
            forms.append(Form("additive", (first,)).with_rho(1.0, self.level, scaling))
        self._enter(replace(form, kernel=kernel) for form in forms for kernel in KERNELS)
        chosen: tuple[int, ...] = (first,)
        best = self._enter([Form("linear", chosen, "rbf")])
        for parent in others:
            if len(chosen) < MOST_PARENTS and (more := self._enter([Form("linear", (*chosen, parent), "rbf")])) > best:
                chosen, best = (*chosen, parent), more
        self._enter(Form("linear", chosen, kernel) for kernel in KERNELS)

    def _enter(self, forms: Iterable[Form]) -> float:
        """The best log evidence among `forms`, which are fitted unless they have been."""
        admitted = [form for form in forms if self._admits(form)]
        for form in admitted:
            if form not in self.entries:
                link = Link(self.sweep, self.sample, form, self.sweep.lengthscales(form))
                link, mode = search(self.sweep, link, self._starts(link))
                held = noiseless(mode, slice(-2, -1))
                self.entries[form] = Entry(link, Laplace(link.evaluate, link.prior, mode, held))
        return max((self.entries[form].laplace.log_evidence for form in admitted), default=-np.inf)

    def _admits(self, form: Form) -> bool:
        plainest = form in (Form("alone", (), "matern52"), Form("linear", form.parents, "rbf"))
        return self.shortlist is None or plainest or form.name in self.shortlist

    def _starts(self, link: Link) -> list[Array]:
        """A form that differs from a fitted one only in its kernel or its warp starts where that one ended."""
        form = link.form
        twin = self.entries.get(replace(form, kernel=KERNELS[0]) if form.parents else replace(form, kind="alone"))
        if twin:
            return [twin.laplace.mode]
        return starts_for(link, 3, ChainPosterior.saved(self.start, self.level, form), self.rng)

    @property
    def evidence(self) -> dict[str, float]:
        return {form.name: entry.laplace.log_evidence for form, entry in self.entries.items()}

    def _weights(self) -> Array:
        """By evidence, except that plain forms win back as much from warped ones as lowers the leave-one-out error.

        Evidence rewards a warp for being very right where the output is flat, even if it is more wrong at the peaks.
        """
        entries, evidence = list(self.entries.values()), np.array([*self.evidence.values()])
        weights = special.softmax(evidence + [ODDS[form.kind] for form in self.entries])
        plain, warped = (np.array([form.kind == kind for form in self.entries]) for kind in ("alone", "warped"))
        if weights[warped].sum() < 0.01:
            return weights
        leaders = [entries[np.where(family, evidence, -np.inf).argmax()] for family in (plain, warped)]
        plain_errors, warped_errors = (Member(e.link, e.laplace.mode).leave_one_out()[0] for e in leaders)
        apart = plain_errors - warped_errors
        # A few runs dominate these errors, so they may temper the evidence but not overrule it.
        deserved = np.clip(plain_errors @ apart / (apart @ apart + 1e-300), 0.4, 1)
        total = weights[plain | warped].sum()
        share = min(weights[warped].sum() / total, deserved)
        weights[warped] = total * share * special.softmax(evidence[warped])
        weights[plain] = total * (1 - share) * special.softmax(evidence[plain])
        return weights

    def members(self, draws: int) -> list[Member]:
        """About `draws` of them, shared among the forms by their weights."""
        entries, weights = list(self.entries.values()), self._weights()
        if self.sample is not self.runs:
            return [self._best_on_all_runs(weights)]
        counts = np.floor(weights * affordable(draws, len(self.runs)) + 0.8).astype(int) * (draws > 1)
        counts[weights.argmax()] = max(counts[weights.argmax()], 1)
        weights /= weights[counts > 0].sum()
        return [
            Member(entry.link, parameters, weight / count, caution(len(self.runs)))
            for entry, weight, count in zip(entries, weights.tolist(), counts.tolist(), strict=True)
            for parameters in (entry.laplace.draws(count, self.rng) if count != 1 else [entry.laplace.mode])
        ]

    def _best_on_all_runs(self, weights: Array) -> Member:
        """So many runs leave little doubt, but may overturn the choice of kernel that a sample of them made."""
        leader = list(self.entries)[weights.argmax()]
        rivals = [entry for form, entry in self.entries.items() if replace(form, kernel=leader.kernel) == leader]
        finalists = [on_all_runs(self.sweep, e.link, e.laplace.mode, self.runs, self.rng) for e in rivals]
        return max(finalists, key=lambda member: member.log_likelihood)

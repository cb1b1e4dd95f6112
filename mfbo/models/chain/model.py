"""A chain with one given form per level, at its most probable hyperparameters."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from mfbo.fidelities import Fidelities
from mfbo.gp.kernels import Latent
from mfbo.gp.limits import check_dense
from mfbo.gp.scaling import Scaling
from mfbo.gp.training import Training
from mfbo.gp.user_kernels import FromGPy, KernelLike
from mfbo.models.autoregressive import CoKriging
from mfbo.models.base import ScalarModel, State
from mfbo.models.chain.forms import Form
from mfbo.models.chain.link import LevelRuns, Link, fit_link
from mfbo.models.chain.member import Member
from mfbo.models.chain.posterior import ChainPosterior
from mfbo.models.chain.propagation import Propagation
from mfbo.models.discrete import check_discrete
from mfbo.space import Space


class ChainModel(ScalarModel):
    _propagation = Propagation

    def __init__(self, kernels: KernelLike | Sequence[KernelLike], restarts: int) -> None:
        #: The joint model takes the same two settings, so it checks and describes them.
        self._joint = CoKriging(kernels, restarts)
        if self._joint.kernels == "auto":
            raise ValueError(f"{type(self).__name__} needs its kernels named. Automatic() chooses them by evidence.")

    @abstractmethod
    def _form(self, level: int, parents: tuple[int, ...], kernel: str | Latent, scaling: Scaling) -> Form: ...

    def _parents(self, level: int, fidelities: Fidelities) -> tuple[int, ...]:
        return (level - 1,) if level else ()

    def settings(self) -> State:
        return self._joint.settings()

    def check(self, space: Space, fidelities: Fidelities) -> None:
        check_discrete(self, fidelities)
        self._joint.check(space, fidelities)

    def _kernels(self, space: Space, fidelities: Fidelities) -> list[str | Latent]:
        kernels = self._joint.kernels
        listed = kernels if isinstance(kernels, list) else [kernels] * fidelities.count
        return [kernel if isinstance(kernel, str) else FromGPy(kernel, len(space.owners)) for kernel in listed]

    def _forms(self, training: Training, scaling: Scaling) -> list[Form]:
        check_dense(len(training), type(self).__name__)
        # Levels below the first that has runs have nothing to pass up.
        first, forms = training.levels.min(), []
        for level, kernel in enumerate(self._kernels(training.space, training.fidelities)):
            parents = tuple(parent for parent in self._parents(level, training.fidelities) if parent >= first)
            forms.append(self._form(level, parents, kernel, scaling))
        return forms

    def fit_output(self, training: Training, rng: np.random.Generator, start: State | None) -> ChainPosterior:
        scaling, chain = Scaling.of(training), self._propagation()
        for level, form in enumerate(self._forms(training, scaling)):
            link, warm = (
                Link.of(chain, LevelRuns.of(training, scaling, level), form),
                ChainPosterior.saved(start, level),
            )
            mode = fit_link(link, rng, self._joint.restarts, warm)
            chain.levels.append([Member(mode.problem, mode.parameters)])
        return ChainPosterior(chain, scaling)

    def restore_output(self, training: Training, state: State) -> ChainPosterior:
        forms = self._forms(training, Scaling.from_description(state["scaling"]))
        return ChainPosterior.restored(self._propagation(), training, state, lambda level, name: forms[level])

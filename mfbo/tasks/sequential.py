"""The base of a user's own task, which need only say what a run is worth."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from mfbo import checks
from mfbo.acquisition.lookahead import LookAhead, look_ahead
from mfbo.arrays import Array
from mfbo.space.region import Region
from mfbo.tasks.base import Planner, Proposal, Stop, Wait
from mfbo.tasks.result import Result
from mfbo.tasks.start import every_level, opening
from mfbo.tasks.study import Study
from mfbo.tasks.surrogate import Surrogate

#: The target keeps this share of what is spent: only its runs can show that a cheap level misleads.
TARGET_SHARE = 0.3


class SequentialDesign(ABC):
    """The base of a task that models one output, and always makes the run with most `gain` per cost.

    It starts with a space-filling design at every level, and allows for pending and failed runs. A subclass writes
    `gain`, and `result` if it has more to report than the runs and their emulator.

    Attributes
    ----------
    output
        The name of the output to model. It may stay None if the simulator has only one.

    Examples
    --------
    >>> class LeastKnown(mfbo.tasks.SequentialDesign):
    ...     def gain(self, look):
    ...         return np.log(look.std**2) + look.log_share
    >>> mfbo.Loop(LeastKnown(), [(0, 1)], [1], budget=5, seed=0).run(lambda x: np.sin(6 * x[0])).spent
    5.0
    """

    output: str | None = None

    @abstractmethod
    def gain(self, look: LookAhead) -> Array:
        """Say what each candidate run would be worth, whatever it costs.

        Parameters
        ----------
        look
            Candidates at one level, with the target's posterior there in the output's own units.

        Returns
        -------
        numpy.ndarray
            The logarithm of each candidate's gain, of shape (n,).
        """

    def result(self, study: Study) -> Result:
        """Turn the runs so far into a result. It is called after every run, so leave slow work to its properties.

        Parameters
        ----------
        study
            The runs so far.

        Returns
        -------
        Result
            By default one with the history, the spending and an emulator.
        """
        return Result(study)

    def describe(self) -> dict[str, object]:
        """Tell a store which question this is.

        Returns
        -------
        dict
            The name of the class, and the instance's attributes, which must be of JSON's types.
        """
        return vars(self) | {"task": type(self).__name__}

    def planner(self, study: Study) -> Planner:
        """Begin a study. `Loop` calls it.

        Parameters
        ----------
        study
            The study before its first run.

        Returns
        -------
        Planner
            What proposes the study's runs.
        """
        if study.acquisition is not None:
            raise ValueError(f"{type(self).__name__} takes no acquisition, as its method gain is one.")
        planner = _GainPlanner(self, Region(study.space))
        study.check_data(planner.needs)
        return planner


class _OneOutput(Surrogate):
    def __init__(self, study: Study, region: Region, output: str | None) -> None:
        super().__init__(study, region)
        self.output = output

    @cached_property
    def names(self) -> tuple[str, ...]:
        return super().names if self.output is None else (self.output,)


class _GainPlanner:
    def __init__(self, task: SequentialDesign, region: Region) -> None:
        self.task, self.region = task, region

    def needs(self, names: tuple[str, ...]) -> tuple[str, ...]:
        if self.task.output is None and len(names) == 1:
            return names
        return (checks.one_of("output", self.task.output, names),)

    def result(self, study: Study) -> Result:
        return self.task.result(study)

    def propose(self, study: Study) -> Proposal | Stop | Wait:
        surrogate = _OneOutput(study, self.region, self.task.output)
        if start := opening(surrogate, every_level(surrogate)):
            return start

        def gains(features: Array, levels: Sequence[float]) -> Array:
            looks = look_ahead(surrogate.posteriors[0], features, levels, surrogate.target)
            return np.column_stack([self.task.gain(look) for look in looks])

        levels = [surrogate.target] if surrogate.target_is_due(TARGET_SHARE) else surrogate.levels
        return surrogate.best_run(gains, levels)

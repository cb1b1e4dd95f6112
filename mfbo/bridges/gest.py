"""The loop as a gest-api generator, which libEnsemble and Xopt can drive. It needs the package gest-api."""

import logging
import sys
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, TypedDict, Unpack

import gest_api
import numpy as np
import pandas as pd
from gest_api import vocs as fields

from mfbo import checks, tasks
from mfbo.acquisition.plugins import AcquisitionLike
from mfbo.data import Data
from mfbo.fidelities import CostsLike, Fidelity
from mfbo.loop import Loop
from mfbo.loop.stored import read_store
from mfbo.models.base import Model
from mfbo.records import Outcome, Request
from mfbo.simulators import NoiseLike
from mfbo.space import Categorical, Integer, Real
from mfbo.space.variables import Variable
from mfbo.store.database import as_path
from mfbo.tasks.result import Result

__all__ = ["Generator"]

log = logging.getLogger(__name__)

SENSES = {fields.MinimizeObjective: "min", fields.MaximizeObjective: "max"}
AMBIGUOUS_ZERO = (
    "is exactly 0, which is also what libEnsemble makes of a missing output. Use mfbo.bridges.libensemble."
    "ensemble_specs, or have the simulator return NaN for what it lacks and give Generator trust_zeros=True."
)


class LoopOptions(TypedDict, total=False):
    """The keywords that a `Generator` passes to its `Loop`."""

    seed: int | None
    store: str | PathLike | None
    model: Model | None
    acquisition: AcquisitionLike
    target: Fidelity
    ordered: bool
    noise: NoiseLike
    max_runs: int | None
    max_seconds: float | None
    version: str | float | None


class Generator(gest_api.Generator):
    """A study as a gest-api generator, which libEnsemble and Xopt can drive.

    It suggests both the inputs and the fidelity of each run.

    Parameters
    ----------
    vocs
        The variables, objectives, constraints and constants. Its objectives are minimised or maximised, or else all
        explored, which builds an emulator.
    budget
        In the units of `costs`. Once it is spent, `suggest(n)` raises `ValueError` and `suggest()` gives nothing.
    fidelity
        The variable of `vocs` that chooses the level, if any.
    costs
        By each of that variable's values, cheapest first; or a function of it; or the name of an output that holds it.
    trust_zeros
        Whether an output of exactly 0 from libEnsemble is real. That is also what it makes of a missing output.
    **options
        Keywords of `Loop`: `seed`, `store`, `model`, `acquisition`, `target`, `ordered`, `noise`, `max_runs`,
        `max_seconds` and `version`.

    Attributes
    ----------
    loop : Loop
        The loop that it asks and tells.
    store : pathlib.Path or None
        The study's store.
    returns_id : bool
        True: each suggested point has an `_id`, which its result must keep.

    Examples
    --------
    >>> from gest_api.vocs import VOCS
    >>> from mfbo.bridges.gest import Generator
    >>> vocs = VOCS(variables={"twist": [-5, 5], "mesh": {8, 64}}, objectives={"drag": "MINIMIZE"})
    >>> generator = Generator(vocs, budget=12, fidelity="mesh", costs={8: 1, 64: 5}, seed=0)
    >>> [point] = generator.suggest(1)
    >>> sorted(point)
    ['_id', 'mesh', 'twist']
    >>> generator.ingest([point | {"drag": point["twist"] ** 2}])
    >>> len(generator.result().history)
    1
    """

    returns_id = True

    def __init__(
        self,
        vocs: fields.VOCS,
        *,
        budget: float,
        fidelity: str | None = None,
        costs: CostsLike | None = None,
        trust_zeros: bool = False,
        **options: Unpack[LoopOptions],
    ) -> None:
        self.vocs, self.fidelity, self.trust_zeros = vocs, fidelity, trust_zeros
        self.store = None if (store := options.get("store")) is None else as_path(store)
        super().__init__(vocs)
        if "data" in options:
            raise TypeError("Generator has no keyword 'data'. Pass earlier runs to ingest, without an _id.")
        self._cost_name = costs if isinstance(costs, str) else None
        levels: Any = [0]
        if fidelity is not None:
            chooser = _variable(vocs.variables[fidelity], listed=True)
            levels = list(chooser.choices) if isinstance(chooser, Categorical) else chooser
            if isinstance(costs, Mapping) and isinstance(levels, list) and set(costs) == set(levels):
                levels = list(costs)
            elif isinstance(costs, list | tuple):
                raise TypeError(f"costs={costs!r} has no order to follow in a set. Give a dict by {fidelity!r}.")
            elif self._cost_name and "target" not in options:
                raise ValueError(f"costs={costs!r} does not say which {fidelity!r} is the accurate one: give target=.")
        costs = "returned" if self._cost_name else 1 if costs is None and fidelity is None else costs
        space = {name: _variable(variable) for name, variable in vocs.variables.items() if name != fidelity}
        self._constants = {name: constant.value for name, constant in vocs.constants.items()}
        self.loop = Loop(
            _task(vocs), space, costs, fidelities=levels, budget=budget, settings=self._constants, **options
        )
        # Xopt works on a deep copy, which an open store would prevent. The loop reopens it when it writes.
        self.loop.close()
        self._outputs = list(dict.fromkeys([*vocs.objectives, *vocs.constraints]))
        self._held: list[Request] = []
        self._handed_out: set[int] = set()

    def _validate_vocs(self, vocs: fields.VOCS) -> None:
        if not isinstance(vocs, fields.VOCS):
            raise TypeError(f"vocs must be a gest_api.vocs.VOCS, not {vocs!r}.")
        if self.fidelity is not None:
            checks.one_of("fidelity", self.fidelity, vocs.variables)
        for name, variable in vocs.variables.items():
            if isinstance(variable, fields.ContextualVariable) or isinstance(variable.dtype, tuple):
                raise ValueError(f"The variable {name!r} is contextual or an array. Give scalars that can be chosen.")
        explored = {type(objective) not in SENSES for objective in vocs.objectives.values()}
        if len(explored) != 1 or (explored == {True} and vocs.constraints):
            raise ValueError(
                "vocs needs objectives that are all MINIMIZE or MAXIMIZE, or else all EXPLORE without constraints."
            )

    def suggest(self, num_points: int | None = None) -> list[dict]:
        """Choose the next runs.

        Parameters
        ----------
        num_points
            Exactly how many. By default one, or none when the study is over.

        Returns
        -------
        list of dict
            Each run's variables, constants and `_id`.

        Raises
        ------
        ValueError
            If so many cannot be suggested, as when the budget is spent.
        """
        count = 1 if num_points is None else checks.whole("num_points", num_points, least=0)
        pending = self.loop.pending
        self._held = [request for request in self._held if request in pending]
        while len(self._held) < count and (request := self.loop.ask()) is not None:
            self._held.append(request)
        if len(self._held) < count and num_points is not None:
            reason = self.loop.study.stop_reason or "the pending points must be ingested first"
            raise ValueError(f"Only {len(self._held)} of the {count} points can be suggested: {reason}.")
        chosen, self._held = self._held[:count], self._held[count:]
        self._handed_out.update(request.id for request in chosen)
        return [self._point(request) | self._constants | {"_id": request.id} for request in chosen]

    def generate(self, n_candidates: int) -> list[dict]:
        """Choose the next runs, under Xopt's other name for `Generator.suggest`.

        Parameters
        ----------
        n_candidates
            Exactly how many.

        Returns
        -------
        list of dict
            Each run's variables, constants and `_id`.
        """
        return self.suggest(n_candidates)

    def _point(self, request: Request) -> dict[str, Any]:
        return dict(request.x) | ({} if self.fidelity is None else {self.fidelity: request.fidelity})

    def ingest(self, results: Sequence[Mapping[str, object]]) -> None:
        """Take in evaluated points. If one is refused, the others are still kept.

        Parameters
        ----------
        results
            A point without an `_id` is a free run from elsewhere. One with a NaN or missing output has failed.
        """
        free, refusals = [], []
        for result in results:
            try:
                outputs = self._read_outputs(result)
                if request := self._pending_request(result):
                    self._tell(request, result, outputs)
                elif not self._told_already(result):
                    free.append(self._free_run(result) | {name: float(value) for name, value in outputs.items()})
            except (ValueError, TypeError) as error:
                refusals.append(error)
        if free:
            self.loop.add_data(self._data(pd.DataFrame(free)))
        if refusals:
            raise refusals[0]

    def add_data(self, new_data: pd.DataFrame | np.ndarray | None) -> None:
        """Take in a table of runs, passing over those that the study has already.

        Parameters
        ----------
        new_data
            Xopt's `data`, or libEnsemble's history. Its ids may be another study's, so its points are known by their
            values.
        """
        if isinstance(new_data, np.ndarray):
            rows = [dict(zip(new_data.dtype.names or (), row, strict=True)) for row in new_data]
        else:
            rows = pd.DataFrame(new_data).to_dict("records")
        ended = [row for row in rows if row.get("sim_ended", True)]
        self.ingest([{name: value for name, value in row.items() if name != "_id"} for row in ended])

    def _read_outputs(self, result: Mapping[str, Any]) -> dict[str, Any]:
        outputs = {name: np.nan if result.get(name) is None else result[name] for name in self._outputs}
        if self.trust_zeros or not _from_libensemble(result):
            return outputs
        zeros = [name for name in [*outputs, self._cost_name] if name and result.get(name) == 0]
        if zeros and zeros[0] not in self.vocs.objectives:
            raise ValueError(f"The output {zeros[0]!r} {AMBIGUOUS_ZERO}")
        if zeros:
            log.warning("A run counts as failed, since its objective %r %s", zeros[0], AMBIGUOUS_ZERO)
        return outputs | {name: np.nan for name in zeros if name in outputs}

    def _pending_request(self, result: Mapping[str, Any]) -> Request | None:
        if pd.isna(key := result.get("_id")):
            return next((request for request in self.loop.pending if self._is_at(request, result)), None)
        if key not in range(len(self.loop.requests)):
            raise ValueError(f"_id={key!r} was never suggested. Leave it out of points from elsewhere.")
        return next((request for request in self.loop.pending if request.id == key), None)

    def _is_at(self, request: Request, result: Mapping[str, Any]) -> bool:
        return self._point(request).items() <= result.items()

    def _told_already(self, result: Mapping[str, Any]) -> bool:
        told = (evaluation.request for evaluation in self.loop.study.evaluations)
        return any(r.id == result.get("_id") and self._is_at(r, self._point(r) | dict(result)) for r in told)

    def _tell(self, request: Request, result: Mapping[str, Any], outputs: dict[str, Any]) -> None:
        self._check_constants(result)
        if self.fidelity and self.fidelity in result and not _same(result[self.fidelity], request.fidelity):
            raise ValueError(
                f"The point with _id={request.id} was suggested with {self.fidelity}={request.fidelity!r}, but has "
                f"{result[self.fidelity]!r}. Leave out its _id to give it as a free run."
            )
        # A driver may round a point, and what counts is what was run.
        x = {name: result.get(name, value) for name, value in dict(request.x).items()}
        moved = None if x == request.x else x
        if pd.notna(result.get("xopt_error")) and result["xopt_error"]:
            self.loop.tell(request, failure=str(result.get("xopt_error_str")).strip().rpartition("\n")[2], x=moved)
        else:
            cost = result.get(self._cost_name or "")
            self.loop.tell(request, Outcome(outputs, cost=None if pd.isna(cost) else cost), x=moved)

    def _free_run(self, result: Mapping[str, Any]) -> dict[str, Any]:
        self._check_constants(result)
        for name in self.vocs.variables.keys() - result.keys():
            raise ValueError(f"The point {result!r:.200} has no _id, and lacks the variable {name!r}.")
        if self.fidelity:
            self.loop.study.fidelities.level(result[self.fidelity])
        self.loop.study.space.parse(result)
        return {name: result[name] for name in self.vocs.variables}

    def _check_constants(self, result: Mapping[str, Any]) -> None:
        for name, value in self._constants.items():
            if not np.all(pd.isna(result.get(name))) and not _same(result[name], value):
                raise ValueError(f"A point has {name}={result[name]!r}, but this study holds it at {value!r}.")

    def _data(self, frame: pd.DataFrame) -> Data:
        study = self.loop.study
        labels = frame[self.fidelity].tolist() if self.fidelity else [0] * len(frame)
        positions = [study.fidelities.level(label) for label in labels]
        levels = sorted({*positions, *(() if study.fidelities.continuous else study.fidelities.levels)})
        return Data(
            frame[list(study.space.names)],
            frame[self._outputs].astype(float),
            np.searchsorted(levels, positions),
            tuple(map(study.fidelities.label, levels)),
        )

    def result(self) -> Result:
        """Read the answer so far.

        Returns
        -------
        OptimizationResult or EmulationResult
            From the points ingested; with a store, also from those that a driver's copy of the generator ingested.
        """
        if self.store is None:
            return self.loop.result()
        return read_store(self.store, (self.loop.task, self.loop.study, None)).result()

    def finalize(self) -> None:
        """Release the store. Points that were not ingested stay pending in it."""
        self.loop.close()
        if unanswered := [request.id for request in self.loop.pending if request.id in self._handed_out]:
            log.warning(
                "%d suggested points were never ingested. libEnsemble keeps its last batch unless final_gen_send is "
                "set: to recover it, open a Generator on the same store and give its add_data the ensemble's history.",
                len(unanswered),
            )


def _from_libensemble(result: Mapping[str, Any]) -> bool:
    """It hands over the rows of a structured array, so every entry is NumPy's."""
    return "libensemble" in sys.modules and all(isinstance(value, np.generic | np.ndarray) for value in result.values())


def _same(given: Any, expected: Any) -> bool:
    """Up to single precision, in which a driver may keep it."""
    if checks.is_number(given) and checks.is_number(expected):
        return bool(np.isclose(given, expected, rtol=2e-7, atol=0))
    return np.array_equal(given, expected)


def _variable(variable: Any, listed: bool = False) -> Variable:
    if isinstance(variable, fields.ContinuousVariable):
        whole = variable.dtype is not None and np.issubdtype(variable.dtype, np.integer)
        return Integer(int(variable.domain[0]), int(variable.domain[1])) if whole else Real(*variable.domain)
    numeric = all(map(checks.is_number, variable.values))
    values = sorted(variable.values, key=None if numeric else str)
    whole = not listed and len(values) > 2 and all(isinstance(value, int) for value in values)
    if whole and values[-1] - values[0] == len(values) - 1:
        return Integer(values[0], values[-1])
    return Categorical(values)


def _task(vocs: fields.VOCS) -> tasks.Task:
    if any(type(objective) not in SENSES for objective in vocs.objectives.values()):
        return tasks.Emulate()
    senses = {name: SENSES[type(objective)] for name, objective in vocs.objectives.items()}
    return tasks.Minimize(senses, {name: _limits(constraint) for name, constraint in vocs.constraints.items()})


def _limits(constraint: Any) -> tuple[float | None, float | None]:
    if isinstance(constraint, fields.BoundsConstraint):
        return constraint.range[0], constraint.range[1]
    # These two are strict in gest-api.
    if isinstance(constraint, fields.LessThanConstraint):
        return None, float(np.nextafter(constraint.value, -np.inf))
    return float(np.nextafter(constraint.value, np.inf)), None

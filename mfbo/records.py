"""What was asked of a simulator and what came back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, TypeAlias, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mfbo.arrays import Array
from mfbo.fidelities import Fidelity
from mfbo.space import Point, Pool, Space

#: The name of the output of a simulator that returns a bare number. A bare vector's are y0, y1, ...
SINGLE_OUTPUT = "y"
#: The origins of a run that the user made unasked, and of one that the loop repeated to check the simulator.
ADDED, CONTROL = "added", "control"
#: A number, a vector, or a dict of those by output.
OutputsLike: TypeAlias = ArrayLike | Mapping[str, ArrayLike]
#: A task's own note on a request: usually a dict or None, but any of JSON's types.
Tag: TypeAlias = dict[str, Any] | Any


def default_output_names(count: int) -> tuple[str, ...]:
    return (SINGLE_OUTPUT,) if count == 1 else tuple(f"{SINGLE_OUTPUT}{j}" for j in range(count))


@dataclass(frozen=True)
class Outcome:
    """A simulator's answer, with what else it knows of the run.

    Parameters
    ----------
    value
        A number, a vector, or a dict of named outputs.
    cost
        What the run cost. It is needed with `costs="returned"`, and otherwise replaces the level's cost.
    noise_std
        The standard deviation of this run's noise: one figure, or one for each output in the form of `value`.
    gradient
        The derivatives with respect to the inputs, in their own units: an array or a dict by input; with several
        outputs, a dict of those by output.

    Examples
    --------
    >>> def solver(x):
    ...     return mfbo.Outcome(x[0] ** 2, cost=1 + (x[0] > 0))
    >>> result = mfbo.minimize(mfbo.Simulator(solver, costs="returned"), [(-1, 1)], budget=20, max_runs=3, seed=0)
    >>> sorted(set(result.history["run_cost"]))
    [1.0, 2.0]
    """

    value: OutputsLike
    cost: float | None = None
    noise_std: OutputsLike | None = None
    gradient: ArrayLike | Mapping[str, ArrayLike | Mapping[str, ArrayLike]] | None = None


#: What a simulator may return: a number, a vector, a dict of those by output, or an `Outcome`.
AnswerLike: TypeAlias = OutputsLike | Outcome | None


@dataclass(frozen=True, eq=False, repr=False)
class Request:
    """A run to make at `x` and `fidelity`, or a block of runs at one fidelity. `Loop.ask` makes it.

    Examples
    --------
    >>> request = mfbo.Loop(mfbo.tasks.Minimize(), {"twist": (0, 5)}, {"coarse": 1, "fine": 10}, budget=50).ask()
    >>> request.id, list(request.x), request.fidelity, request.origin
    (0, ['twist'], 'coarse', 'start')
    """

    #: Its number in the study, from 0. `Loop.tell` takes it in place of the request.
    id: int
    #: The inputs that `values` belong to.
    space: Space
    #: The inputs as floats, of shape (runs, inputs). A category is its position.
    values: Array
    #: The fidelity's position, from 0 for the cheapest; for a continuous fidelity, from 0 to 1.
    level: float
    #: The level to run, by your name or setting for it.
    fidelity: Fidelity
    #: What is held back from the budget while the whole request is pending.
    cost: float
    #: For a stochastic simulator to draw its random numbers from.
    seed: int
    #: Why it was asked for: "start", "search", "confirm", ... It becomes the history's `run_origin`.
    origin: str
    #: Whether `x` is many points, even if there is just one.
    block: bool = False
    #: The task's own note, in JSON's types.
    tag: Tag = None
    #: Which of its store's questions `space` and `level` belong to.
    question: int = 0

    @property
    def x(self) -> Point:
        """The inputs in the form that the simulator receives: an array, a dict by name, or a pool's row."""
        return self.space.points(self.values) if self.block else self.space.point(self.values[0])

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        where = f"{len(self)} runs" if self.block else f"x={self.x!r}"
        return f"Request(id={self.id}, {where}, fidelity={self.fidelity!r})"


@dataclass(frozen=True)
class Failure:
    """Why a run gave no usable answer."""

    reason: str
    #: "error", "bug" (a programming error), "shape" (an answer of the wrong form) or "nan".
    kind: str = "error"
    traceback: str = ""


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The answer to a request, as a `Study` holds it.

    Examples
    --------
    >>> loop = mfbo.Loop(mfbo.tasks.Minimize("drag"), [(0, 1)], [1], budget=5)
    >>> loop.tell(loop.ask(), {"drag": 0.03, "lift": 0.6})
    >>> (evaluation,) = loop.study.evaluations
    >>> evaluation.names, evaluation.select(["lift"]).tolist()
    (('drag', 'lift'), [[0.6]])
    """

    #: What was asked for, with the inputs that were really run.
    request: Request
    #: The outputs' names.
    names: tuple[str, ...]
    #: Their values, of shape (runs, names).
    outputs: Array
    #: What the whole request was charged.
    cost: float
    #: Which runs succeeded, of shape (runs,).
    ok: Array
    #: The first failure among its runs.
    failure: Failure | None = None
    #: How long the simulator took, if the loop ran it.
    seconds: float | None = None
    #: (runs, names), NaN where the simulator did not say.
    noise_std: Array | None = None
    #: (runs, dim, names) in the user's units, NaN where the simulator did not say.
    gradient: Array | None = None

    def rows(self, chosen: Array | slice) -> "Evaluation":
        """Some of its runs, with their share of the cost.

        :meta private:
        """
        ok = self.ok[chosen]
        share = len(ok) / len(self.ok)
        return replace(
            self,
            request=replace(self.request, values=self.request.values[chosen], cost=self.request.cost * share),
            outputs=self.outputs[chosen],
            cost=self.cost * share,
            ok=ok,
            failure=None if ok.all() else self.failure,
            noise_std=None if self.noise_std is None else self.noise_std[chosen],
            gradient=None if self.gradient is None else self.gradient[chosen],
        )

    def select(self, names: Sequence[str], array: Array | None = None) -> Array:
        """Pick outputs by name.

        Parameters
        ----------
        names
            The outputs that are wanted.
        array
            What to pick from, with the outputs on its last axis: `outputs` by default, `noise_std` or `gradient`.

        Returns
        -------
        numpy.ndarray
            With a column for each name, which is NaN where this evaluation lacks it.
        """
        array = self.outputs if array is None else array
        # A bare number stands for the only output, whatever the data or the task call it.
        if tuple(names) == self.names or (
            len(names) == len(self.names) == 1 and SINGLE_OUTPUT in (*names, *self.names)
        ):
            return array
        if len(names) == 1 and names[0] in self.names:
            return array[..., (j := self.names.index(names[0])) : j + 1]
        padded = np.concatenate([array, np.full((*array.shape[:-1], 1), np.nan)], axis=-1)
        positions = {name: j for j, name in enumerate(self.names)}
        return padded[..., [positions.get(name, -1) for name in names]]


@dataclass(frozen=True, eq=False)
class Prefix(Sequence[Evaluation]):
    """The first `length` entries of a list that only grows: a snapshot that costs no copy."""

    entries: list[Evaluation] = field(repr=False)
    length: int

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Evaluation]:
        return islice(self.entries, self.length)

    @overload
    def __getitem__(self, index: int) -> Evaluation: ...
    @overload
    def __getitem__(self, index: slice) -> list[Evaluation]: ...
    def __getitem__(self, index: Any) -> Any:
        chosen = range(self.length)[index]
        return self.entries[chosen] if isinstance(chosen, int) else [self.entries[j] for j in chosen]


@dataclass(frozen=True, eq=False)
class RunTable:
    """Evaluations stacked into arrays, a row per run."""

    values: Array  # (n, dim)
    levels: Array  # (n,)
    outputs: Array  # (n, names), NaN in failed runs
    noise_std: Array  # (n, names), NaN where unknown
    costs: Array  # (n,)
    ok: Array  # (n,)
    #: (n,): the position of each row's evaluation.
    sources: Array
    gradient: Array | None  # (n, dim, names)

    @staticmethod
    def of(evaluations: Sequence[Evaluation], names: Sequence[str], space: Space) -> "RunTable":
        sizes = np.array([len(evaluation.ok) for evaluation in evaluations], dtype=int)
        starts = np.cumsum(sizes) - sizes

        def optional(attribute: str, *shape: int) -> Array:
            stacked = np.full((sizes.sum(), *shape, len(names)), np.nan)
            for start, evaluation in zip(starts, evaluations, strict=True):
                if (array := getattr(evaluation, attribute)) is not None:
                    stacked[start : start + len(array)] = evaluation.select(names, array)
            return stacked

        ok = np.concatenate([np.empty(0, bool), *(evaluation.ok for evaluation in evaluations)])
        nowhere = np.empty((0, space.dim + isinstance(space, Pool)))
        return RunTable(
            values=np.concatenate([nowhere, *(evaluation.request.values for evaluation in evaluations)]),
            levels=np.repeat([float(evaluation.request.level) for evaluation in evaluations], sizes),
            outputs=np.where(ok[:, None], optional("outputs"), np.nan),
            noise_std=optional("noise_std"),
            costs=np.repeat(np.array([evaluation.cost for evaluation in evaluations]) / sizes, sizes),
            ok=ok,
            sources=np.repeat(np.arange(len(sizes)), sizes),
            gradient=optional("gradient", space.dim) if any(e.gradient is not None for e in evaluations) else None,
        )


def output_names(evaluations: Sequence[Evaluation]) -> tuple[str, ...]:
    """Every output that any run gave, in order of appearance."""
    forms = dict.fromkeys(evaluation.names for evaluation in evaluations)
    names = tuple(dict.fromkeys(name for form in forms for name in form))
    if len(names) == 2 and all(len(form) < 2 for form in forms):
        return tuple(name for name in names if name != SINGLE_OUTPUT)
    return names


def history(evaluations: Sequence[Evaluation], space: Space) -> pd.DataFrame:
    """A row per run: inputs, outputs, and the `run_` columns."""
    names = output_names(evaluations)
    table = RunTable.of(evaluations, names, space)

    def spread(entries: list[Any]) -> Any:
        return pd.Series(entries).array.take(table.sources)

    outputs = np.concatenate([np.empty((0, len(names))), *(evaluation.select(names) for evaluation in evaluations)])
    columns: Mapping[str, Any] = {
        **space.columns(table.values),
        **{f"{name}_output" if name in space.names else name: outputs[:, j] for j, name in enumerate(names)},
        **({"run_label": space.labels(table.values)} if isinstance(space, Pool) else {}),
        "run_fidelity": spread([evaluation.request.fidelity for evaluation in evaluations]),
        "run_cost": table.costs,
        "run_status": pd.Series(["failed", "ok"]).array.take(table.ok.astype(int)),
        "run_id": spread([evaluation.request.id for evaluation in evaluations]),
        "run_origin": spread([evaluation.request.origin for evaluation in evaluations]),
        "run_reason": pd.Series(spread([e.failure and e.failure.reason for e in evaluations])).where(~table.ok),
    }
    return pd.DataFrame(columns).infer_objects()

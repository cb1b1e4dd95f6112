"""Point an emukit acquisition at the loop's model of the objective. The user's own object is left as it is."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from types import CellType, FunctionType
from typing import Any

import numpy as np
from emukit.bayesian_optimization.acquisitions import (
    ExpectedImprovement,
    MaxValueEntropySearch,
    MultipointExpectedImprovement,
    ProbabilityOfFeasibility,
)
from emukit.bayesian_optimization.acquisitions.log_acquisition import LogAcquisition
from emukit.core.acquisition import Acquisition, IntegratedHyperParameterAcquisition

from mfbo.models.emukit_view import TargetView

#: For a class that integrates. emukit's own 100,000 suit a search that tries far fewer candidates than ours.
MONTE_CARLO_POINTS = 500


def bind(given: Any, view: TargetView, rng: np.random.Generator) -> Acquisition:
    """An acquisition that is ready to evaluate, from an instance, a class, or a function of a model."""
    with _global_seed(rng):
        if isinstance(given, Acquisition):
            bound = _rebound(given, _objective_model(given), view)
        else:
            bound = _rebound(_made(given, view), view, view)
        # The loop takes the logarithm itself.
        while isinstance(bound, LogAcquisition):
            bound = bound.acquisition
        _update(bound)
    return bound


def _update(acquisition: Acquisition) -> None:
    # A logarithm does not pass the call on.
    logarithms = [term.acquisition for term in _terms(acquisition) if isinstance(term, LogAcquisition)]
    try:
        for term in [acquisition, *logarithms]:
            term.update_parameters()
    except TypeError as error:
        if any(isinstance(term, MaxValueEntropySearch) for term in _terms(acquisition)):
            error.add_note('emukit 0.5.1 cannot run max-value entropy search on NumPy 2.4. Use acquisition="entropy".')
        raise


def _made(make: Any, view: TargetView) -> Acquisition:
    if not isinstance(make, type):
        return make(view)
    wanted = inspect.signature(make).parameters
    offered = {"space": view.layout.parameter_space, "num_monte_carlo_points": MONTE_CARLO_POINTS}
    return make(view, **{name: value for name, value in offered.items() if name in wanted})


def _terms(acquisition: Acquisition) -> Iterator[Acquisition]:
    """Itself and all that it is made of, from left to right."""
    yield acquisition
    for part in vars(acquisition).values():
        for entry in part if isinstance(part, list | tuple) else [part]:
            if isinstance(entry, Acquisition):
                yield from _terms(entry)


def _objective_model(acquisition: Acquisition) -> Any:
    """The model of the first term that judges an objective. A term of the user's own may not, so emukit's go first."""

    def rank(term: Acquisition) -> tuple[bool, bool]:
        return isinstance(term, ProbabilityOfFeasibility), not type(term).__module__.startswith("emukit.")

    terms = [term for term in _terms(acquisition) if hasattr(term, "model")]
    if not terms:
        return object()
    return min(terms, key=rank).model


def _rebound(part: Any, old: Any, view: TargetView) -> Any:
    """A copy of `part` in which `view` stands wherever the model `old` did. Any other model stays."""
    if isinstance(part, Acquisition):
        return _rebound_term(part, old, view)
    if part is old and old is not None:
        return view
    if type(part) in (list, tuple):
        return type(part)(_rebound(entry, old, view) for entry in part)
    if isinstance(part, FunctionType) and part.__module__.startswith("emukit.") and part.__closure__:
        # Entropy search proposes its points by a closure over an acquisition.
        cells = tuple(CellType(_rebound_cell(cell.cell_contents, old, view)) for cell in part.__closure__)
        return FunctionType(part.__code__, part.__globals__, part.__name__, part.__defaults__, cells)
    return part


def _rebound_cell(content: Any, old: Any, view: TargetView) -> Any:
    # A closure may also hold the term that owns it, which must not be followed.
    return content if hasattr(content, "proposal_function") else _rebound(content, old, view)


def _rebound_term(term: Acquisition, old: Any, view: TargetView) -> Acquisition:
    if type(term).__module__.startswith("emukit.quadrature"):
        raise TypeError(f"emukit's {type(term).__name__} needs its quadrature model. Use mfbo.integrate instead.")
    on_objective = hasattr(term, "model") and term.model is old
    if on_objective and isinstance(term, IntegratedHyperParameterAcquisition):
        # It would sample hyperparameters, which is the model's business here.
        return _rebound_term(term.acquisition_generator(view), view, view)
    if isinstance(term, MultipointExpectedImprovement):
        # It would take all the candidates for one batch.
        term = ExpectedImprovement(term.model, term.jitter)
    rebound = copy.copy(term)
    vars(rebound).update({name: _rebound(part, old, view) for name, part in vars(term).items()})
    if on_objective:
        rebound.model = view
    return rebound


@contextmanager
def _global_seed(rng: np.random.Generator) -> Iterator[None]:
    """emukit draws from NumPy's global state, which must neither decide a study nor be changed by it."""
    state = np.random.get_state(legacy=False)  # noqa: NPY002
    np.random.seed(rng.integers(2**32))  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(state)  # noqa: NPY002

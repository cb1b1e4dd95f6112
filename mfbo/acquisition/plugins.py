"""Users' own acquisitions: a name, a function of a `LookAhead`, or one of emukit's."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from mfbo import checks
from mfbo.acquisition.entropy import MaxValueEntropy
from mfbo.acquisition.improvement import ExpectedImprovement
from mfbo.acquisition.knowledge import KnowledgeGradient
from mfbo.acquisition.lookahead import TINY, Acquisition, Gain, LookAhead, Outlook
from mfbo.arrays import Array

if TYPE_CHECKING:
    from mfbo.models.emukit_view import TargetView

HUGE = 1 / TINY
BY_NAME: dict[str, type[Acquisition]] = {
    "improvement": ExpectedImprovement,
    "entropy": MaxValueEntropy,
    "knowledge": KnowledgeGradient,
}


class EmukitAcquisition(Protocol):
    def evaluate(self, x: Array) -> Array: ...


#: An acquisition's name, an `Acquisition`, a function from a `LookAhead` to log gains, or one of emukit's: its class,
#: an instance, or a function from an emukit model to it.
AcquisitionLike = str | Acquisition | Callable[..., object] | EmukitAcquisition | None


class FromFunction(Acquisition):
    """A function of a `LookAhead`, or one that makes an emukit acquisition of a model. Only calling it tells which."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def build(self, outlook: Outlook) -> Gain:
        chosen: Gain | None = None

        def gain(look: LookAhead) -> Array:
            nonlocal chosen
            if chosen:
                return chosen(look)
            try:
                answer = self.function(look)
            except Exception:
                # Some of emukit's check or read their model as they are made.
                if not self._makes_emukit_acquisition(outlook):
                    raise
            else:
                if not _is_emukit(type(answer)):
                    chosen = self.function
                    return answer
            chosen = FromEmukit(self.function).build(outlook)
            return chosen(look)

        return gain

    def _makes_emukit_acquisition(self, outlook: Outlook) -> bool:
        try:
            return _is_emukit(type(self.function(_view(outlook))))
        except Exception:
            return False


class FromEmukit(Acquisition):
    """An emukit acquisition, which judges the target level; a cheaper level earns its squared correlation's share.

    It is given as its class, as a function from an emukit model to it, or as an instance, whose model of the objective
    is replaced. It sees inputs in the user's units, as it would in emukit.
    """

    def __init__(self, acquisition: Any) -> None:
        self.acquisition = acquisition

    def build(self, outlook: Outlook) -> Gain:
        # emukit takes a second to import.
        from mfbo.acquisition.rebinding import bind

        view = _view(outlook)
        bound = bind(self.acquisition, view, outlook.rng)
        # Confidence bounds can be negative, so such values are measured from a typical one.
        typical = np.ravel(bound.evaluate(view.X))
        typical = typical[np.isfinite(typical)]
        signed = len(typical) and typical.min() < -1e-9 * np.ptp(typical)
        zero, softness = (np.quantile(typical, 0.9), 0.01 * typical.std()) if signed else (0, 0)

        def gain(look: LookAhead) -> Array:
            values = np.ravel(bound.evaluate(view.layout.rows(look.x))) - zero
            values = np.nan_to_num(values, nan=-HUGE, neginf=-HUGE, posinf=HUGE)
            return np.log((values + np.hypot(values, softness)) / 2 + TINY) + look.log_share

        return gain


def _view(outlook: Outlook) -> "TargetView":
    from mfbo.models.emukit_view import TargetView

    return TargetView(outlook.posterior, outlook.target, outlook.reference, outlook.training.space)


def _is_emukit(kind: type) -> bool:
    return any(base.__name__ == "Acquisition" and base.__module__.startswith("emukit") for base in kind.__mro__)


def as_acquisition(acquisition: Any) -> Acquisition:
    if acquisition is None or isinstance(acquisition, str):
        return BY_NAME[checks.one_of("acquisition", acquisition or "improvement", BY_NAME)]()
    if isinstance(acquisition, Acquisition):
        return acquisition
    if _is_emukit(acquisition if isinstance(acquisition, type) else type(acquisition)):
        return FromEmukit(acquisition)
    if isinstance(acquisition, type) or not callable(acquisition):
        raise TypeError(
            f"acquisition must be one of {list(BY_NAME)}, an instance such as "
            f"mfbo.acquisition.KnowledgeGradient(), or a function of a LookAhead, not {acquisition!r}."
        )
    return FromFunction(acquisition)

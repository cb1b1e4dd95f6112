"""Users' GPy kernels: as latent covariances, and in JSON's types with the fixes and bounds that `to_dict` drops."""

import threading
from typing import Any, TypeAlias

import GPy
import numpy as np
from GPy.core.parameterization import transformations

from mfbo.arrays import Array
from mfbo.gp.kernels import SHAPES, Pullback
from mfbo.gp.priors import Prior

#: "matern52", "matern32", "rbf" or a GPy kernel.
KernelLike: TypeAlias = str | GPy.kern.Kern
TRANSFORMS = ("Logexp", "NegativeLogexp", "Exponent", "NegativeExponent", "Logistic", "Square")


class FromGPy:
    """A user's GPy kernel, on features. Its fixed parameters, bounds and initial values are respected."""

    def __init__(self, kernel: Any, width: int) -> None:
        if kernel.active_dims.max() >= width:
            raise ValueError(
                f"The kernel {kernel.name!r} reads input {kernel.active_dims.max()}, but there are only "
                f"{width}. Give it input_dim={width}; the fidelity is not one of its inputs."
            )
        self.kernel = kernel.copy()
        self.kernel.disable_caching()
        # A GPy kernel holds its parameters and its slicing as state.
        self.lock = threading.Lock()
        initial = self.current = self.kernel.optimizer_array.copy()
        self.prior = Prior.of(len(initial), initial, 3.0, (initial - 12, initial + 100), freedom=1)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.Lock())
        self.kernel.disable_caching()

    def _at(self, parameters: Array) -> Any:
        if not np.array_equal(parameters, self.current):
            self.kernel.optimizer_array = self.current = parameters.copy()
        return self.kernel

    def matrix(self, parameters: Array, x: Array, other_x: Array) -> Array:
        with self.lock:
            return np.array(self._at(parameters).K(x, None if other_x is x else other_x))

    def diagonal(self, parameters: Array, x: Array) -> Array:
        with self.lock:
            return np.array(self._at(parameters).Kdiag(x))

    def differentiable(self, parameters: Array, x: Array) -> tuple[Array, Pullback]:
        def pullback(sensitivity: Array) -> Array:
            with self.lock:
                kernel = self._at(parameters)
                kernel.update_gradients_full(sensitivity, x)
                return kernel._transform_gradients(kernel.gradient.copy())

        return self.matrix(parameters, x, x), pullback


def check_kernel(kernel: Any) -> Any:
    if not isinstance(kernel, GPy.kern.Kern) and not (isinstance(kernel, str) and kernel in SHAPES):
        raise ValueError(f"kernels must be GPy kernels or one of {SHAPES}, alone or one per level, not {kernel!r}.")
    return kernel


def describe_kernel(kernel: Any) -> Any:
    """A kernel's name stays as it is."""
    if isinstance(kernel, str):
        return kernel
    try:
        description = kernel.to_dict()
    except NotImplementedError:
        raise ValueError(f"GPy cannot describe the kernel {type(kernel).__name__}: give it a to_dict method.") from None
    constraints = [
        {
            "kind": constraint if isinstance(constraint, str) else type(constraint).__name__,
            "bounds": [constraint.lower, constraint.upper] if isinstance(constraint, transformations.Logistic) else [],
            "positions": positions.tolist(),
        }
        for constraint, positions in kernel.constraints.items()
    ]
    return description | {"constraints": constraints}


def kernel_from_description(description: dict[str, Any]) -> Any:
    kernel = GPy.kern.Kern.from_dict({key: value for key, value in description.items() if key != "constraints"})
    if "constraints" not in description:
        return kernel
    kernel.unconstrain()
    # Constraining a parameter frees it, so fixing comes last.
    for constraint in sorted(description["constraints"], key=lambda own: own["kind"] == "fixed"):
        kind, start = constraint["kind"], 0
        if kind not in (*TRANSFORMS, "fixed"):
            raise ValueError(f"The kernel's constraint {kind!r} is not one of {TRANSFORMS}.")
        for parameter in kernel.flattened_parameters:
            chosen = np.isin(start + np.arange(parameter.size), constraint["positions"]).reshape(parameter.shape)
            start += parameter.size
            if chosen.any() and kind == "fixed":
                parameter[np.nonzero(chosen)].fix(warning=False)
            elif chosen.any():
                transform = getattr(transformations, kind)(*constraint["bounds"])
                parameter[np.nonzero(chosen)].constrain(transform, warning=False)
    return kernel

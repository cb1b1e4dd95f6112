"""Users' GPy kernels in JSON's types, with the fixed parameters and bounds that GPy's own `to_dict` drops."""

from typing import Any

import GPy
import numpy as np
from GPy.core.parameterization import transformations

TRANSFORMS = ("Logexp", "NegativeLogexp", "Exponent", "NegativeExponent", "Logistic", "Square")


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

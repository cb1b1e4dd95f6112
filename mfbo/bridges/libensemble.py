"""libEnsemble's settings for a gest generator, under which no run is lost or made up.

Left to itself, libEnsemble 1.6 keeps the last batch from the generator, turns a missing output into 0, and ends in an
error when the budget does.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from gest_api.vocs import VOCS
from libensemble.alloc_funcs.start_only_persistent import only_persistent_gens
from libensemble.message_numbers import EVAL_GEN_TAG, FINISHED_PERSISTENT_GEN_TAG, PERSIS_STOP, STOP_TAG
from libensemble.specs import AllocSpecs, ExitCriteria, GenSpecs, LibeSpecs, SimSpecs
from libensemble.tools.persistent_support import PersistentSupport
from libensemble.utils.misc import list_dicts_to_np, np_to_list_dicts

from mfbo import checks
from mfbo.bridges.gest import Generator

__all__ = ["ensemble_specs"]

#: The keywords of `libensemble.Ensemble`, by name.
EnsembleKeywords = dict[str, Any]


def ensemble_specs(
    generator: Generator, simulator: Callable[..., Mapping[str, object]], workers: int, **settings: object
) -> EnsembleKeywords:
    """Set up libEnsemble to drive a `Generator`, so that no run is lost or made up.

    Each worker gets a new point as soon as it is free, and the ensemble ends when the generator has no more.

    Parameters
    ----------
    generator
        It needs a `store`, since libEnsemble drives a copy of it. Its `result` reads that store.
    simulator
        A function from a dict of the variables and constants to a dict of outputs. An output that it leaves out fails
        the run.
    workers
        How many runs to make at once.
    **settings
        Fields of libEnsemble's `LibeSpecs`. By default the workers are local processes.

    Returns
    -------
    dict
        The keywords of `libensemble.Ensemble`: run it with `Ensemble(**specs).run()`.

    Examples
    --------
    >>> from gest_api.vocs import VOCS
    >>> from mfbo.bridges.gest import Generator
    >>> from mfbo.bridges.libensemble import ensemble_specs
    >>> vocs = VOCS(variables={"twist": [-5, 5]}, objectives={"drag": "MINIMIZE"})
    >>> generator = Generator(vocs, budget=12, store="wing.db")
    >>> specs = ensemble_specs(generator, lambda point: {"drag": point["twist"] ** 2}, workers=4)
    >>> list(specs)
    ['sim_specs', 'gen_specs', 'alloc_specs', 'exit_criteria', 'libE_specs']
    """
    if generator.store is None:
        raise ValueError("libEnsemble drives a copy of the generator, so its runs would be lost. Give it a store=.")
    vocs, workers = generator.vocs, checks.whole("workers", workers)
    # libEnsemble works out the fields, the id among them, from a generator.
    fields = GenSpecs(generator=generator, vocs=vocs)
    drive = partial(_drive, generator, workers)
    return {
        "sim_specs": SimSpecs(simulator=partial(_with_every_output, simulator, vocs), vocs=vocs),
        "gen_specs": GenSpecs(gen_f=drive, inputs=fields.inputs, persis_in=fields.persis_in, outputs=fields.outputs),
        "alloc_specs": AllocSpecs(alloc_f=only_persistent_gens, user={"async_return": True}),
        # It insists on a criterion of its own.
        "exit_criteria": ExitCriteria(wallclock_max=np.inf),
        "libE_specs": LibeSpecs(
            **{"comms": "local", "nworkers": workers, "gen_on_manager": True, "final_gen_send": True} | settings
        ),
    }


def _with_every_output(
    simulator: Callable[..., Mapping[str, Any]], vocs: VOCS, point: dict[str, Any], libE_info: Any = None, **user: Any
) -> dict[str, Any]:
    if "libE_info" in inspect.signature(simulator).parameters:
        user["libE_info"] = libE_info
    outputs = simulator(point, **user) or {}
    fields = {**vocs.objectives, **vocs.constraints, **vocs.observables}
    missing = {name: np.nan for name, field in fields.items() if np.issubdtype(field.dtype or float, np.floating)}
    return missing | {name: value for name, value in outputs.items() if value is not None}


def _drive(
    generator: Generator, workers: int, earlier: np.ndarray | None, persis_info: dict, specs: dict, libE_info: dict
) -> tuple[None, dict, int]:
    """A persistent generator function, which gives each worker a new point as soon as it is free."""
    manager = PersistentSupport(libE_info, EVAL_GEN_TAG)
    generator.trust_zeros = True
    try:
        generator.add_data(earlier)
        running, tag = set[int](), None
        while tag not in (STOP_TAG, PERSIS_STOP):
            points: list[dict] = []
            while len(running) < workers and (suggested := generator.suggest()):
                points += suggested
                running.add(suggested[0]["_id"])
            if not running:
                break
            tag, _, results = manager.send_recv(list_dicts_to_np(points, dtype=specs["out"]))
            if results is not None:
                # Rows of an earlier history may come back too.
                own = np.isin(results["_id"], list(running))
                generator.ingest(np_to_list_dicts(results[own]))
                generator.add_data(results[~own])
                running -= set(results["_id"].tolist())
    finally:
        generator.finalize()
    return None, persis_info, FINISHED_PERSISTENT_GEN_TAG

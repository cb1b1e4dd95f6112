"""A level that is a model on an UM-Bridge server."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from math import inf
from typing import Any

import numpy as np

from mfbo import checks
from mfbo.fidelities import Fidelity
from mfbo.simulators.external import CURRENT, External, RunError, inputs_by_name, outage, seconds_or_none
from mfbo.simulators.simulator import Simulator
from mfbo.simulators.umbridge.queue import ServerBusy, queue_at
from mfbo.simulators.umbridge.server import ReplyLost, Server, Unavailable, plain
from mfbo.space import Categorical, PointsLike, Space

#: Seconds allowed for a question that runs no model.
QUESTION_SECONDS = 60.0
#: Seeds are below this, since servers in C++ read them into an `int`.
SEEDS = 2**31


class UMBridge(External):
    """A level of a `Simulator` that calls a model on an UM-Bridge server.

    The inputs, in the order of the space, fill the model's input vectors one after another. Neither `url` nor a value
    of `config` is ever stored or shown.

    Parameters
    ----------
    url
        The server's address, such as `"http://localhost:4242"`. Its path and query go with each request. Proxies and
        redirections are not followed.
    name
        The model's name on the server.
    config
        Sent with each run, such as `{"level": 2}`. A stochastic simulator adds "seed".
    fidelity_key
        The entry of `config` that gets the fidelity, with `Simulator(model, fidelities=...)`.
    outputs
        A name for each entry of the model's output vectors. By default they are y0, y1, ..., or one bare number.
    cost
        The output that is the run's cost, for `costs="returned"`.
    noise_std
        By output, the one that is its standard error: `{"drag": "drag_error"}`.
    timeout
        Seconds after which a run fails, not counting its wait behind the study's other runs.
    patience
        Seconds for which to retry a server that is unavailable. The study then stops, and the run is not charged.
    compare_levels
        Whether to stop a study whose levels give identical outputs, as they do when the server ignores
        `fidelity_key`. That usually takes one run at the cheapest level for each of the others.

    Examples
    --------
    The server is first contacted when a study starts or a run is made.

    >>> model = mfbo.UMBridge("http://localhost:4242", "forward", outputs=["height", "arrival"])
    >>> mfbo.Simulator(model, fidelities=[0, 1, 2], costs=[1, 20, 400])
    Simulator(levels=[0, 1, 2], costs=[1.0, 20.0, 400.0])
    """

    def __init__(
        self,
        url: str,
        name: str = "forward",
        *,
        config: Mapping[str, object] | None = None,
        fidelity_key: str = "level",
        outputs: Sequence[str] | None = None,
        cost: str | None = None,
        noise_std: Mapping[str, str] | None = None,
        timeout: float | None = 86400,
        patience: float = 60,
        compare_levels: bool = True,
    ) -> None:
        super().__init__(cost, noise_std)
        self._server = Server(url)
        if not isinstance(config, Mapping | None):
            raise TypeError(f'config must be a dict, such as {{"level": 2}}, not a {type(config).__name__}.')
        if outputs is not None and (not isinstance(outputs, list | tuple) or len(set(outputs)) < len(outputs)):
            raise TypeError(f"outputs must be a list that names each output once, not {outputs!r}.")
        self.name, self.fidelity_key = name, fidelity_key
        self.config = json.loads(json.dumps(dict(config or {}), default=plain))
        self.outputs = None if outputs is None else list(outputs)
        self.timeout, self.patience = seconds_or_none(timeout), checks.finite("patience", patience)
        self.compare_levels = compare_levels
        self._input_sizes: dict[Any, list[int]] = {}

    def __repr__(self) -> str:
        return f"UMBridge(name={self.name!r})"

    def fingerprint(self) -> dict[str, Any]:
        """The address is left out: a server moves from one job to the next."""
        return {key: getattr(self, key) for key in ("name", "config", "fidelity_key", "outputs", "cost", "noise_std")}

    def check(self, space: Space, simulator: Simulator) -> None:
        super().check(space, simulator)
        for name, variable in zip(space.names, space.variables, strict=True):
            if isinstance(variable, Categorical) and not all(map(checks.is_number, variable.choices)):
                raise ValueError(f"UM-Bridge takes only numbers, but the input {name!r} has {list(variable.choices)}.")
        try:
            self._check_support()
        except RunError as error:
            raise ValueError(f"{error} Start the server, or correct url.") from None
        for fidelity in simulator.fidelities.labels if simulator.function is self else [None]:
            self._check_sizes(space, fidelity)
        queue_at(self._server.address).forget_given_up()

    def _check_support(self) -> None:
        info = self._ask("Info")
        version = info.get("protocolVersion")
        if not isinstance(version, int | float) or not isinstance(info.get("models"), list):
            raise RunError("What answers at url is no UM-Bridge server.")
        if not 1 <= version < 2:
            raise ValueError(f"The server speaks version {version} of UM-Bridge's protocol, but mfbo speaks version 1.")
        checks.one_of("name", self.name, info["models"])
        support = self._ask("ModelInfo", {"name": self.name}).get("support")
        if not isinstance(support, dict) or not support.get("Evaluate"):
            raise ValueError(f"{self!r} does not support Evaluate. In the model, make supports_evaluate return True.")

    def _check_sizes(self, space: Space, fidelity: Any) -> None:
        level = repr(self) if fidelity is None else f"{self!r} at fidelity {fidelity!r}"
        try:
            inputs, outputs = (sum(self._sizes(kind, fidelity)) for kind in ("input", "output"))
        except RunError as error:
            raise ValueError(f"{level} does not give its sizes. {error} Check config and fidelity_key.") from None
        if inputs != space.dim:
            raise ValueError(f"{level} takes {inputs} inputs, but space has {space.dim}: {list(space.names)}.")
        if self.outputs is not None and outputs != len(self.outputs):
            raise ValueError(f"{level} gives {outputs} outputs, but outputs names {len(self.outputs)}.")

    def _ask(self, endpoint: str, body: Mapping[str, Any] | None = None) -> dict[str, Any]:
        return self._server.ask(endpoint, body, QUESTION_SECONDS)

    def _body(self, fidelity: Any, seed: int | None = None) -> dict[str, Any]:
        config = dict(self.config)
        if fidelity is not None:
            config[self.fidelity_key] = fidelity
        if seed is not None:
            config["seed"] = seed % SEEDS
        return {"name": self.name, "config": config}

    def _sizes(self, kind: str, fidelity: Any) -> list[int]:
        # A load balancer may queue this question like a run.
        seconds = self.timeout and max(self.timeout, QUESTION_SECONDS)
        reply = self._server.ask(f"{kind.title()}Sizes", self._body(fidelity), seconds)
        sizes = reply.get(f"{kind}Sizes")
        if not isinstance(sizes, list) or not all(isinstance(size, int) for size in sizes):
            raise RunError(f"The UM-Bridge server's {kind} sizes are not a list of whole numbers.")
        if kind == "input":
            self._input_sizes[fidelity] = sizes
        return sizes

    def __call__(self, x: PointsLike, fidelity: Fidelity = None, seed: int | None = None) -> object:
        inputs = [float(value) for value in inputs_by_name(x).values()]
        # One lost reply may be the network, or a server that was restarted.
        for _ in range(2):
            try:
                return self._outcome(self._patiently(partial(self._evaluate, inputs, fidelity, seed), Unavailable))
            except ServerBusy as error:
                outage(f"{error} Restart the server, or raise timeout.")
            except ReplyLost as error:
                reason = str(error)
            advice = " It went away during a run: if that run's input is what stops it, fail the run with tell."
            self._patiently(partial(self._ask, "Info"), RunError, advice)
        raise RunError(f"{reason} That happened twice at this input.")

    def _patiently(self, request: Callable[[], Any], passing: type[RunError], advice: str = "") -> Any:
        """Repeat a request while it raises `passing`, until patience runs out."""
        deadline = inf
        while True:
            try:
                return request()
            except passing as error:
                reason = f"{error} Check the server.{advice}"
            deadline = min(deadline, time.monotonic() + self.patience)
            run = CURRENT.get()
            if time.monotonic() >= deadline or (run and run.abandoned and run.abandoned.is_set()):
                outage(reason)
            time.sleep(min(self.patience / 10, 2))

    def _evaluate(self, inputs: list[float], fidelity: Any, seed: int | None) -> Any:
        sizes = self._input_sizes.get(fidelity) or self._sizes("input", fidelity)
        ends = list(accumulate(sizes, initial=0))
        if ends[-1] != len(inputs):
            raise TypeError(f"{self!r} takes {ends[-1]} inputs, not {len(inputs)}.")
        body = self._body(fidelity, seed) | {"input": [inputs[start:end] for start, end in pairwise(ends)]}
        send = partial(self._server.ask, "Evaluate", body)
        reply = queue_at(self._server.address).run(send, self.timeout or inf, self.patience)
        try:
            values = np.concatenate([np.array(vector, dtype=float) for vector in reply["output"]])
            return values if self.outputs is None else dict(zip(self.outputs, values.tolist(), strict=True))
        except (KeyError, TypeError, ValueError):
            raise RunError(f"{self!r} did not give the vectors of numbers that it declared.") from None

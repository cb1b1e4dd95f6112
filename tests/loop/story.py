"""One study through every change of mind. Run with a folder, it is killed during a run at each stage, then resumed."""

import json
import os
import signal
import sys
from pathlib import Path

from scipy import stats

import mfbo


def wing(x, fidelity):
    with open(os.environ["CALLS"], "a") as calls:
        print(json.dumps([fidelity, x["a"], x["c"]]), file=calls)
    if os.environ.pop("DOOMED", None):
        os.kill(os.getpid(), signal.SIGKILL)
    error = {"rough": 0.3, "middle": 0.1, "fine": 0.0}[fidelity] * x["a"]
    return {"drag": (x["a"] - 1.4) ** 2 + (x["c"] - 0.5) ** 2 + error, "mass": x["a"] + x["c"] + error}


TWO, CORRECTED, THREE = {"rough": 1, "fine": 4}, {"rough": 2, "fine": 4}, {"rough": 2, "middle": 3, "fine": 4}
NARROW, WIDE, FREE = {"a": (0, 1), "c": 0.2}, {"a": (0, 2), "c": 0.2}, {"a": (0, 2), "c": (0, 1)}
SAMPLING = {"outputs": "mass", "method": "mc", "emulator": False}
STAGES = [
    (mfbo.minimize, NARROW, TWO, {"objective": "drag"}),
    (mfbo.minimize, WIDE, TWO, {"objective": "drag"}),
    (mfbo.maximize, WIDE, TWO, {"objective": "mass"}),
    (mfbo.minimize, WIDE, TWO, {"objective": "drag", "constraints": {"mass": (None, 1.0)}}),
    (mfbo.minimize, WIDE, TWO, {"objective": "drag", "constraints": {"mass": (None, 1.3)}}),
    (mfbo.minimize, WIDE, CORRECTED, {"objective": "drag", "constraints": {"mass": (None, 1.3)}}),
    (mfbo.minimize, WIDE, THREE, {"objective": "drag", "constraints": {"mass": (None, 1.3)}}),
    (mfbo.minimize, FREE, THREE, {"objective": "drag", "constraints": {"mass": (None, 1.3)}}),
    (mfbo.integrate, {"a": stats.norm(1, 0.1), "c": 0.2}, THREE, SAMPLING),
    (mfbo.integrate, {"a": stats.norm(9, 0.1), "c": 0.2}, THREE, SAMPLING),
]


def run(stage, store, **options):
    function, space, costs, keywords = STAGES[stage]
    simulator = mfbo.Simulator(wing, costs, fidelities=list(costs))
    return function(simulator, space, budget=12 * (stage + 1), seed=0, store=store, **keywords, **options)


def doom(_):
    os.environ["DOOMED"] = "yes"


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    os.environ["CALLS"] = str(folder / "calls")
    for stage in range(len(STAGES)):
        if not os.fork():
            run(stage, folder / "wing.db", callback=doom)
            os._exit(0)
        killed = os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGKILL
        result = run(stage, folder / "wing.db")
        answer = result.mean if hasattr(result, "mean") else result.outputs
        print(json.dumps({"killed": killed, "answer": answer, "runs": result.history.to_dict("list")}), flush=True)

"""The default emulator's error and intervals, beside the best of the peers that are on record for the same designs.

    python -m benchmarks.emulation --cases standard --seeds 10
    python -m benchmarks.emulation --cases held-out --seeds 2 --record emukit_linear

The peers are emukit_linear, emukit_nargp, smt and botorch. `--record` runs some of them and adds them to the record.
"""

import argparse
import contextlib
import io
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import mfbo
from benchmarks.emulation_cases import DEVELOPMENT, HELD_OUT, NEAR_LINEAR, STANDARD, Case
from benchmarks.emulation_peers import PEERS
from benchmarks.markdown import markdown_table

CASES = {"standard": STANDARD, "near-linear": NEAR_LINEAR, "development": DEVELOPMENT, "held-out": HELD_OUT}
RECORD = Path(__file__).with_name("emulation_peers.csv")
AVERAGES = {"error": stats.gmean, "coverage": "mean", "interval": stats.gmean, "seconds": "median"}


def predict(contestant: str, case: Case, xs: list, ys: list, test: np.ndarray) -> tuple[np.ndarray, ...]:
    """The mean and the ends of the 95% interval."""
    if contestant not in PEERS:
        prediction = mfbo.fit(mfbo.Data.from_arrays(xs, ys), getattr(mfbo.models, contestant)()).predict(test)
        return prediction.mean, *prediction.interval(0.95)
    # Some peers need standardised outputs.
    offset, scale = np.concatenate(ys).mean(), np.concatenate(ys).std()
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        mean, variance = map(np.ravel, PEERS[contestant](xs, [(y - offset) / scale for y in ys], test, any(case.noise)))
    return tuple(
        offset + scale * (mean + side * np.sqrt(np.abs(variance))) for side in stats.norm.ppf([0.5, 0.025, 0.975])
    )


def trial(contestant: str, case: Case, seed: int) -> dict[str, Any]:
    """Errors are in the truth's standard deviations. The interval score is the width plus 2 / 0.05 times any miss."""
    xs, ys, test, truth = case.draw(seed)
    np.random.seed(seed)  # noqa: NPY002  (the peers restart from it)
    start = time.process_time()
    mean, low, high = predict(contestant, case, xs, ys, test)
    seconds = time.process_time() - start
    miss = np.abs(truth - np.clip(truth, low, high))
    return {
        "case": case.name,
        "contestant": contestant,
        "seed": seed,
        "error": np.linalg.norm(mean - truth) / np.linalg.norm(truth - truth.mean()),
        "coverage": (miss == 0).mean(),
        "interval": (high - low + 2 / 0.05 * miss).mean() / truth.std(),
        "seconds": seconds,
    }


def table(ours: pd.DataFrame, peers: pd.DataFrame) -> str:
    """A peer counts on a case only if it is on record for all the seeds."""
    shared = peers.merge(ours[["case", "seed"]]).groupby(["case", "contestant"])
    best = shared.agg(AVERAGES)[shared.size() == ours.seed.nunique()].groupby("case").min()
    own = ours.groupby("case", sort=False).agg(AVERAGES)
    own = own.assign(ratio=own.error / best.error, interval=own.interval / best.interval)
    own.loc["geometric mean"] = own.apply(stats.gmean)
    header = ["Case", "Error", "Over the best peer's", "Coverage", "Interval score over the best peer's", "Seconds"]
    rows = [
        [row.Index, f"{row.error:.2g}", *(f"{x:.2f}" for x in (row.ratio, row.coverage, row.interval, row.seconds))]
        for row in own.itertuples()
    ]
    return markdown_table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="Automatic", help="of mfbo.models")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["standard"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--record", nargs="+", choices=PEERS, default=[])
    options = parser.parse_args()
    designs = [(case, seed) for name in options.cases for case in CASES[name] for seed in range(options.seeds)]
    peers = pd.read_csv(RECORD)
    if options.record:
        new = pd.DataFrame([trial(peer, *design) for peer in options.record for design in designs])
        peers = pd.concat([peers, new]).drop_duplicates(["case", "contestant", "seed"], keep="last")
        peers.to_csv(RECORD, index=False, float_format="%.4g")
    print(table(pd.DataFrame([trial(options.model, *design) for design in designs]), peers))


if __name__ == "__main__":
    main()

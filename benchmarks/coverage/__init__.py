"""How often mfbo's 95% intervals hold the truth, on a seeded random family of problems.

    python -m benchmarks.coverage [QUANTITY ...] [--problems N] [--first SEED]

Each module named in `PROBLEMS` has `trial(problem) -> {quantity: the share of its intervals that held}`. Develop on
seeds below 1,000, and report on those from there up.
"""

#: By module: how many problems it is tried on by default.
PROBLEMS = {"emulators": 120, "integrals": 120, "optima": 48, "posteriors": 24}

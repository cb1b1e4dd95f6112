"""How often mfbo's 95% intervals hold the truth, on a seeded random family of problems.

    python -m benchmarks.coverage [QUANTITY ...] [--problems N] [--first SEED]

Each module named in `MODULES` has `trial(problem) -> {quantity: the share of its intervals that held}`.
"""

MODULES = ("emulators", "integrals", "optima", "posteriors")

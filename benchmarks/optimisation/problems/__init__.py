"""The sets of problems."""

from benchmarks.optimisation.problems import development, held_out, omissions, real, standard

SETS = {
    "standard": standard.PROBLEMS,
    "development": development.PROBLEMS,
    "held-out": held_out.PROBLEMS,
    "omissions": omissions.PROBLEMS,
    "real": real.PROBLEMS,
    "real-held-out": real.HELD_OUT,
}

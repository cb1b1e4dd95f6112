"""Simulator cost of a good optimum: mfbo's defaults against BoTorch, SMT-optim and SciPy.

    python -m benchmarks.optimisation                                      # the peers on record
    python -m benchmarks.optimisation mfbo --out new.jsonl                 # play mfbo, then compare
    python -m benchmarks.optimisation mfbo --out new.jsonl --set real real-held-out
    python -m benchmarks.optimisation botorch_gibbon smt_mfsego            # add to the peers' record

Set OMP_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1. The solvers come with the `benchmarks` extra; playing BoTorch or
SMT-optim needs botorch or smt-optim.
Every trial is appended as it ends and is not played twice, so an interrupted command resumes.

Problems
--------
`standard` holds seven common problems. `development` and `held-out` add twelve, with 1 to 20 inputs and cost ratios of
2 to 1,000: numerical solvers, non-linear links between levels, and levels that mislead in part of the space. The four
in `held-out` are for reporting only. `real` holds six design problems on third-party solvers, with 3 to 8 inputs and
cost ratios of 10 to 1,000, and `real-held-out` three more, for reporting only. `omissions` holds nine random
problems whose cheap level omits a way to fail. Each seed mirrors a different choice of axes.

Score
-----
Cost is counted in target-level runs. Regret is 0 at the minimum and 1 at the median over the space; both come from a
brute-force search and are kept in references.json. Each problem has four regret targets. The `verified` cost of one is
what had been spent when a target-level run met it. The `advised` cost also accepts the model's best guess, from the
step at which it met the target and stayed there, plus one run to confirm it. A miss costs two budgets. The score is
the geometric mean over targets and seeds, then over problems; lower is better.

A trial ends when the budget is spent, when a run meets the last target, or when the best guess has met it for 20 steps
running, which counts as verified by one more run. There is no limit on CPU time.

Peers
-----
`botorch_gibbon` is BoTorch's multi-fidelity GP with cost-weighted GIBBON, `botorch_top_only` its log expected
improvement on the target level alone, and `smt_mfsego` SMT-optim's default. Each plays from a shared start (4d + 2
cheap runs and 2 + d // 3 at the target, for d inputs) and from a minimal one (d + 1 and 1), and on each problem is
scored by the better. SMT-optim gets the three runs per level that its model needs; a search of the target level alone
starts with d + 1 runs (at least 3) or with 2. A peer that crashes is scored as if its next run had met every target.

`scipy_recipe` optimises the cheap level and polishes the result with COBYQA, and `cobyqa_top_only` runs COBYQA on the
target alone, from the centre of the ranges. Each has two settings, and is likewise scored by the better.

peers.jsonl holds the trials, with library versions: five seeds from each start. BoTorch and SMT-optim have not played
the real problems, and on `development` GIBBON and SMT-optim are on record only for squared_wave and styblinski_tang.
Their recorded CPU times are lower than these commands give, so compare times within one command:

- SMT-optim ran on SciPy 1.15.3, although it asks for 1.17: the later COBYLA is written in Python and makes a trial
  three times as long. In two trials run on both, the advised costs differed by under 1%.
- Most GIBBON trials had argument checks off and their kernel computed in fewer steps, which nearly halves the time.
  Values and gradients agree with BoTorch's to 2e-15, but rounding can still send a replayed trial another way.
"""

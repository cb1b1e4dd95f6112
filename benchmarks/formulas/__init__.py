"""Simulator cost of a least-squares fit: mfbo given the outputs, mfbo given the misfit alone, and DFO-LS.

    python -m benchmarks.formulas outputs dfols                  # the table of costs
    python -m benchmarks.formulas outputs number --spoil half    # half of the cheap outputs are unrelated
    python -m benchmarks.formulas --time                         # seconds a proposal, by the number of outputs

Cost and regret are as in `benchmarks.optimisation`, by its advised measure. A target that is not reached costs twice
the budget. The peer needs `pip install dfo-ls`.
"""

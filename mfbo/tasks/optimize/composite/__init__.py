"""Optimise formulas of a simulator's outputs, by modelling the outputs: composite Bayesian optimisation."""

from mfbo.tasks.optimize.composite.planner import FormulaOptimizer

__all__ = ["FormulaOptimizer"]

"""Optimise formulas of a simulator's outputs, by modelling the outputs (Astudillo and Frazier 2019)."""

from mfbo.tasks.optimize.composite.planner import FormulaOptimizer

__all__ = ["FormulaOptimizer"]

"""Users' simulators, and how they are called."""

from mfbo.simulators.simulator import NoiseLike, Simulator, SimulatorLike, as_simulator

__all__ = ["NoiseLike", "Simulator", "SimulatorLike", "as_simulator"]

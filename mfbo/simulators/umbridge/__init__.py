"""Models on an UM-Bridge server, as levels of a simulator."""

from mfbo.simulators.umbridge.model import UMBridge

__all__ = ["UMBridge"]

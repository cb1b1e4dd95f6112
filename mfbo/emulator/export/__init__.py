"""An emulator's mean as an ONNX file, for programs that cannot run mfbo."""

from mfbo.emulator.export.writing import export

__all__ = ["export"]

"""Writes a fitted model as an ONNX graph."""

from minrisk.io.export.model import to_onnx

__all__ = ["to_onnx"]

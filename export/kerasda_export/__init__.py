"""Exports a Keras image model as verified TFLite and ONNX files."""

from kerasda_export.budget import Budget
from kerasda_export.bundle import export
from kerasda_export.verification import ExportError

__all__ = ["Budget", "ExportError", "export"]

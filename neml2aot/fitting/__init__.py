"""Fits a model's parameters to tests."""

from neml2aot.fitting.api import fit
from neml2aot.fitting.result import FitResult

__all__ = ["FitResult", "fit"]

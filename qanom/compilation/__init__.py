"""Routes, lowers, places and validates a template, once, so that it can be swept."""

from qanom.compilation.compiler import compile_template
from qanom.compilation.program import Program
from qanom.compilation.target import Target

__all__ = ["Program", "Target", "compile_template"]

"""Anomaly detection with quantum kernels: measure once, keep every shot, compute the rest."""

import lazy_loader

__version__ = "0.3.0"

# The names of __init__.pyi are imported on first use, so that `qanom --help` answers at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

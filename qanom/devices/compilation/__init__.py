"""Routes a template, makes its gates native and places it, once, so that it can be swept."""

import lazy_loader

# These modules import Cirq, so the names of __init__.pyi are imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Turns what a user gives as a backend into a `Backend`."""

import inspect
from typing import Any

from qanom.backends.base import Backend
from qanom.backends.factory import from_factory
from qanom.backends.sampler import SamplerBackend
from qanom.errors import QanomError
from qanom.plugins import registered


def resolve_backend(backend: Any, **options: Any) -> Backend:
    """`backend` is a name, "NAME:argument", "module:factory", a `cirq.Sampler` or a `Backend`."""
    if isinstance(backend, Backend):
        return backend
    if hasattr(backend, "run_sweep") and not inspect.isclass(backend):
        return SamplerBackend(backend)
    classes = registered(Backend)
    name, _, argument = backend.partition(":") if isinstance(backend, str) else ("", "", "")
    if name in classes:
        return classes[name].create(argument, **options)
    if argument:
        return from_factory(backend, **options)
    raise QanomError(
        f"There is no backend {backend!r}. Choose from {', '.join(classes)}, or give "
        "module:factory or a cirq.Sampler."
    )

"""A backend from a function of the user's: "module:function"."""

import importlib
import sys
from pathlib import Path
from typing import Any

from qanom.backends.base import Backend
from qanom.backends.placed import check_options
from qanom.backends.sampler import SamplerBackend
from qanom.errors import QanomError


def from_factory(reference: str, **options: Any) -> Backend:
    """The function returns a sampler, a `Backend`, or (sampler, device, gateset)."""
    check_options(reference, options, SamplerBackend)
    made = _find(reference)()
    if isinstance(made, Backend):
        if options:
            raise QanomError(
                f"{reference} returns a backend, so {', '.join(options)} must be set there."
            )
        return made
    parts = list(made) if isinstance(made, tuple | list) else [made]
    if not (1 <= len(parts) <= 3 and hasattr(parts[0], "run_sweep")):
        raise QanomError(
            f"{reference} must return a cirq.Sampler, a qanom Backend or (sampler, device, "
            f"gateset), not a {type(made).__name__}."
        )
    device, gateset = [*parts, None, None][1:3]
    return SamplerBackend(parts[0], device=device, gateset=gateset, **options)


def _find(reference: str) -> Any:
    module_name, _, function = reference.partition(":")
    if not all(part.isidentifier() for part in (*module_name.split("."), function)):
        raise QanomError(f"A backend's factory is named like my_module:make, not {reference!r}.")
    # An installed command does not look in the working directory by itself. It stays on the
    # path, last, so that the module's own later imports and its pickles work.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise QanomError(
            f"The backend {reference} needs the module {error.name!r}, which is neither installed "
            "nor in the working directory."
        ) from None
    if not callable(getattr(module, function, None)):
        raise QanomError(f"The module {module_name} has no function {function!r}.")
    return getattr(module, function)

"""Finds plug-ins by name: qanom's own, those of installed packages, and "module:name"."""

import importlib
import pkgutil
import sys
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from typing import Any

from qanom.errors import QanomError


def _package(base: Any) -> str:
    """Also the name of its group of entry points, such as "qanom.feature_maps"."""
    return base.__module__.rpartition(".")[0]


def _kind(base: Any) -> str:
    return _package(base).removeprefix("qanom.").removesuffix("s").replace("_", " ")


@cache
def _import_modules(package: str) -> None:
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)


def _installed(base: Any) -> EntryPoints:
    return entry_points(group=_package(base))


def subclasses(base: Any) -> list[Any]:
    """Every imported subclass of `base`, with all of qanom's."""
    _import_modules(_package(base))
    found = list(base.__subclasses__())
    for subclass in found:
        found.extend(subclass.__subclasses__())
    return found


def registered(base: Any) -> dict[str, Any]:
    """Those that set their own `name`."""
    named = {one.name: one for one in subclasses(base) if isinstance(vars(one).get("name"), str)}
    return dict(sorted(named.items()))


def names(base: Any) -> list[str]:
    """All that can be chosen. No installed package is imported for it."""
    return sorted({*registered(base), *_installed(base).names})


def lookup(base: Any, name: str) -> Any:
    """The subclass of `base` that has that name, or that "module:name" points to."""
    if name in (classes := registered(base)):
        return classes[name]
    if ":" not in name and name not in _installed(base).names:
        raise QanomError(
            f"There is no {_kind(base)} {name!r}. Choose from: {', '.join(names(base))}."
        )
    found = imported(name if ":" in name else _installed(base)[name].value, _kind(base))
    if not (isinstance(found, type) and issubclass(found, base)):
        raise QanomError(f"The {_kind(base)} {name} must be a subclass of {base.__name__}.")
    return found


def imported(reference: str, kind: str) -> Any:
    """What "module:name" points to, in an installed module or one in the working directory."""
    module_name, _, name = reference.partition(":")
    if not all(part.isidentifier() for part in (*module_name.split("."), name)):
        raise QanomError(f"Your own {kind} is named like my_module:name, not {reference!r}.")
    # An installed command does not look in the working directory by itself. It stays on the
    # path, last, so that the module's own later imports and its pickles work.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise QanomError(
            f"The {kind} {reference} needs the module {error.name!r}, which is neither installed "
            "nor in the working directory."
        ) from None
    if not hasattr(module, name):
        raise QanomError(f"The module {module_name} has no {name!r}.")
    return getattr(module, name)

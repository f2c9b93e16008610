"""A plug-in's constructor declares its settings. Flags, spec keys and study axes follow from it."""

from __future__ import annotations

import inspect
import json
import typing
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError
from sklearn.base import clone

from qanom.core.plugins import registered
from qanom.core.spec import SECTION_OF
from qanom.errors import QanomError
from qanom.protocols import Protocol

# Parameters that hold another part, or that a command fills in.
_NOT_SETTINGS = ("self", "kernel", "feature_map", "protocol", "backend", "store", "wait", "since")


@cache
def settings_of(plugin: type) -> dict[str, str]:
    """Each of its settings, with the parameter that takes it."""

    def setting(name: str) -> str:
        if name == "qubits" and issubclass(plugin, Protocol):
            return "subset"
        short = {"random_state": "seed"}.get(name, name.removeprefix("n_"))
        return short if short in SECTION_OF else name

    parameters = inspect.signature(plugin).parameters.values()
    named = [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    return {setting(name): name for name in named if name not in _NOT_SETTINGS}


def built_in_settings(base: type) -> tuple[str, ...]:
    """Those that any of qanom's own plug-ins of that kind takes."""
    own = [kind for kind in registered(base).values() if kind.__module__.startswith("qanom.")]
    return tuple(dict.fromkeys(name for kind in own for name in settings_of(kind)))


def arguments(plugin: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are set and that it takes, by its parameters' names and in their types."""
    given = {
        name: own for name, own in settings_of(plugin).items() if options.get(name) is not None
    }
    return {
        own: options[name] if name in SECTION_OF else _converted(plugin, own, options[name])
        for name, own in given.items()
    }


def configured(plugin: Any, options: Mapping[str, Any]) -> Any:
    """An instance of a class, or a copy of an instance, with those options."""
    if not isinstance(plugin, type):
        return clone(plugin).set_params(**arguments(type(plugin), options))
    taken, parameters = arguments(plugin, options), inspect.signature(plugin).parameters
    for name, own in settings_of(plugin).items():
        if own not in taken and parameters[own].default is inspect.Parameter.empty:
            raise QanomError(f"{plugin.__name__} needs the setting {name}.")
    return plugin(**taken)


def _converted(plugin: type, name: str, value: Any) -> Any:
    """A flag's text may stand for a number, a switch or a list."""
    readings = [value]
    if isinstance(value, str):
        readings.append(value.split(","))
        with suppress(ValueError):
            readings.insert(0, json.loads(value))
    adapter = _adapter(plugin, name)
    for reading in readings:
        with suppress(ValidationError):
            return adapter.validate_python(reading)
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        wish = error.errors()[0]["msg"].removeprefix("Input should ").split(", unable")[0]
        raise QanomError(f"{name} must {wish}, not {value!r}.") from None


@cache
def _adapter(plugin: type, name: str) -> TypeAdapter[Any]:
    """For the parameter's annotation, or else for the type of its default."""
    default = inspect.signature(plugin).parameters[name].default
    kinds: dict[type, Any] = {
        bool: bool,
        int: int | float,
        float: float,
        tuple: tuple[int | float | str, ...],
    }
    kinds[list] = list[int | float | str]
    kind = kinds.get(type(default), Any)
    with suppress(NameError):  # an annotation's type may be imported for type checkers only
        kind = typing.get_type_hints(plugin.__init__).get(name, kind)  # type: ignore[misc]
    return TypeAdapter(kind, config=ConfigDict(arbitrary_types_allowed=True))

"""What changes a sampler's results, described alike in every process."""

import dataclasses
import enum
import functools
import inspect
import json
import logging
import re
import threading
import types
from collections.abc import Mapping
from typing import Any

import numpy as np

from qanom.core.identity import digest

_SECRET = re.compile(r"token|key|secret|password|credential|auth", re.IGNORECASE)
_BOOKKEEPING = re.compile(r"cache|timeout|delay|elapsed|seconds|started|spent", re.IGNORECASE)
_NAMES_A_MACHINE = re.compile(
    r"processor|target|backend|device|service|resource|workspace|run_name|snapshot|noise",
    re.IGNORECASE,
)
_CHOOSES = re.compile(r"url|host|port$|address|simulat|hardware|qpu|debias|mitigat", re.IGNORECASE)
_PASSING = re.compile(r"^_*(last|latest|log|job)|(log|status|state|file|error)$", re.IGNORECASE)


def qualified_name(thing: Any) -> str:
    return f"{thing.__module__}.{thing.__qualname__}"


def describe_sampler(sampler: Any, seen: tuple[int, ...] = ()) -> dict[str, Any]:
    """Its noise, rates and machine names. Integers and lists are left out: they may be counters."""
    import cirq

    facts: dict[str, Any] = {"class": qualified_name(type(sampler))}
    seen = (*seen, id(sampler))
    for name, value in getattr(sampler, "__dict__", {}).items():
        if _SECRET.search(name) or _BOOKKEEPING.search(name) or id(value) in seen:
            continue
        names_a_machine = _NAMES_A_MACHINE.search(name)
        if isinstance(value, cirq.NoiseModel | cirq.Gate) or _holds_rates(value):
            facts[name] = _describe(value)
        elif isinstance(value, cirq.Sampler):
            facts[name] = describe_sampler(value, seen)
        elif names_a_machine and isinstance(value, str | Mapping | np.ndarray):
            facts[name] = _describe(value)
        elif names_a_machine and hasattr(value, "__dict__"):
            facts[name] = describe_sampler(value, seen)
    return facts


def sampler_marks(holder: Any, prefix: str = "", depth: int = 3) -> dict[str, str]:
    """A hash of each text, address and switch that might choose another machine, by its path."""
    marks = {}
    for name, value in _attributes(holder).items():
        if _SECRET.search(name) or _BOOKKEEPING.search(name) or _PASSING.search(name):
            continue
        path, telling = f"{prefix}{name}", _CHOOSES.search(name) or _NAMES_A_MACHINE.search(name)
        if isinstance(value, str | enum.Enum) or (
            telling and isinstance(value, int | tuple | None)
        ):
            marks[path] = digest(_describe(value))
        elif depth:
            marks |= sampler_marks(value, f"{path}.", depth - 1)
    return marks


def _attributes(holder: Any) -> dict[str, Any]:
    if isinstance(holder, Mapping):
        return {name: value for name, value in holder.items() if isinstance(name, str)}
    if isinstance(holder, types.FunctionType):
        return dict(inspect.getclosurevars(holder).nonlocals)
    if isinstance(holder, functools.partial):
        return {str(n): value for n, value in enumerate(holder.args)} | holder.keywords
    if isinstance(holder, type | types.ModuleType | logging.Logger | threading.Thread):
        return {}
    slots = {name: getattr(holder, name, None) for name in getattr(holder, "__slots__", ())}
    return slots | getattr(holder, "__dict__", {})


def _holds_rates(value: Any) -> bool:
    if isinstance(value, Mapping | tuple):
        members = value.values() if isinstance(value, Mapping) else value
        return len(members) > 0 and all(map(_holds_rates, members))
    return isinstance(value, float | np.floating) or (
        isinstance(value, np.ndarray) and value.dtype.kind == "f"
    )


def _describe(value: Any, seen: tuple[int, ...] = ()) -> Any:
    """All of a value as JSON, free of memory addresses and of the order of hashes."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | complex | np.number):
        return f"{value:.12g}"
    if isinstance(value, type):
        return qualified_name(value)
    if id(value) in seen:
        return None
    seen = (*seen, id(value))
    if isinstance(value, Mapping | set | frozenset):
        members = value.items() if isinstance(value, Mapping) else value
        return sorted((_describe(member, seen) for member in members), key=json.dumps)
    if isinstance(value, np.ndarray):
        return _describe(value.tolist(), seen)
    if isinstance(value, list | tuple):
        return [_describe(member, seen) for member in value]
    if isinstance(value, types.FunctionType):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        return _describe([qualified_name(value), value.__code__.co_consts, captured], seen)
    kept = {name: field for name, field in _fields(value).items() if "cache" not in name}
    return [qualified_name(type(value)), _describe(kept, seen)]


def _fields(value: Any) -> Mapping[str, Any]:
    """What an object was built from, without what it has worked out since."""
    if dataclasses.is_dataclass(value):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    return value._json_dict_() if hasattr(value, "_json_dict_") else getattr(value, "__dict__", {})

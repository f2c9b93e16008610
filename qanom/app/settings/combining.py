"""How the options of a command combine with those that a run has stored."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json

from qanom.app.settings.building import (
    detector_defaults,
    measuring_settings,
    resolved,
    unused_settings,
)
from qanom.core.spec import DRIFTS, LIMITS, LIST_SETTINGS, SECTION_OF, TERMS, Spec
from qanom.errors import QanomError

AMOUNTS = ("shots", "settings")
# Files are compared by content, and the rest changes no stored shot.
_MAY_DIFFER = ("table", "test", "snapshot", *TERMS, *AMOUNTS, *DRIFTS)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_flags(options: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in options.items():
        if name in ("anomaly_value", "normal_value") and isinstance(value, list | tuple):
            words += [word for item in value for word in (flag(name), item)]
        elif name == "decoupling" and value is False:
            words.append("--no-decoupling")
        elif value not in (None, (), []) and value is not False:
            words += [flag(name)] if value is True else [flag(name), _text(value)]
    return words


def command_line(*words: str | Path) -> str:
    return shlex.join(["qanom", *map(str, words)])


def row_ranges(option: str, text: str, rows: np.ndarray) -> np.ndarray:
    """Which of the numbered rows a text such as "0:30,45" names."""
    chosen, end = np.zeros(len(rows), bool), int(rows.max()) + 1
    for part in str(text).replace(" ", "").split(","):
        if not (bounds := re.fullmatch(r"([0-9]{1,12})|([0-9]{0,12}):([0-9]{0,12})", part)):
            raise QanomError(f"{option} {text!r} names no rows. Give ranges such as 0:30,45.")
        start = int(bounds[1] or bounds[2] or 0)
        stop = start + 1 if bounds[1] else int(bounds[3] or end)
        if stop > end or not (named := (rows >= start) & (rows < stop)).any():
            raise QanomError(
                f"{option} {part} is no range of the rows: it is empty or reaches past the {end:,} "
                "that there are. They count from 0, and a range leaves out its end."
            )
        chosen |= named
    return chosen


def combined(stored: Spec | None, given: Mapping[str, Any]) -> Spec:
    """The given settings over the stored ones. What would change the measurements is refused."""
    if stored is None:
        return resolved(Spec().updated(given))
    # Permission to spend is never inherited.
    cleared: dict[str, Any] = dict.fromkeys(LIMITS)
    if given.get("detector", stored.analysis.detector) != stored.analysis.detector:
        inherited, defaults = stored.options(), detector_defaults(stored)
        cleared |= {name: None for name in defaults if inherited.get(name) == defaults[name]}
    # The code of a user's map is held against the run only once its settings are seen to agree.
    spec = stored.updated(cleared | dict(given))
    remembered = spec.stored_map if "feature_map" in spec.objects else None
    spec = resolved(spec.model_copy(update={"stored_map": remembered}), given)
    measuring = measuring_settings(spec) if given.keys() & spec.extra.keys() else ()
    fixed = [n for n in given if SECTION_OF.get(n) in ("data", "acquisition") or n in measuring]
    # A table that is read anew is compared by its features, whatever is carried beside them.
    refuse_changes(
        settled(stored), spec, [n for n in fixed if n != "ignore" or "table" not in given]
    )
    return spec.model_copy(update={"stored_map": stored.stored_map})


def refuse_changes(stored: Spec, spec: Spec, names: Iterable[str]) -> None:
    """In any of those settings that the stored shots depend on."""
    old, new = stored.options(), spec.options()
    if changed := [
        n for n in names if n not in _MAY_DIFFER and not _agree(n, old.get(n), new.get(n))
    ]:
        listed = "; ".join(
            f"{flag(n)} {_text(old.get(n))}, not {_text(new.get(n))}" for n in changed
        )
        raise QanomError(f"The run was made with {listed}.\nFor other settings, start a new run.")


def settled(stored: Spec) -> Spec:
    """A run's settings, with the defaults of those that an earlier release did not have."""
    return stored if stored.objects.keys() - {"backend"} else resolved(stored, ())


def refuse_fewer(stored: Spec, spec: Spec, folder: Path) -> None:
    old, new = stored.options(), spec.options()
    if fewer := {name: new[name] for name in AMOUNTS if new[name] and new[name] < old[name]}:
        listed = " and ".join(f"{flag(name)} {old[name]}, not {fewer[name]}" for name in fewer)
        raise QanomError(
            f"The run was made with {listed}.\n"
            f"To use fewer: {command_line('analyze', folder, *as_flags(fewer))}"
        )


def unused(spec: Spec, given: Mapping[str, Any]) -> list[str]:
    """A note for each given setting that the protocol or the detector does not take."""
    owners = unused_settings(spec, given)
    return [f"The {owner} does not use {flag(name)}." for name, owner in owners.items()]


def _agree(name: str, old: Any, new: Any) -> bool:
    unordered = name in LIST_SETTINGS and SECTION_OF[name] == "data"
    return set(old) == set(new) if unordered else to_json(old) == to_json(new) or old == new


def _text(value: Any) -> str:
    if value in (None, ()):
        return "unset"
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)

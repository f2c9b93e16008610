"""What Cirq made of qanom's own templates, kept for each user: importing it takes seconds."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import qanom
from qanom.core.identity import digest
from qanom.records import Template

# A change to any of these may change a template without changing its key.
_SOURCES = ("feature_maps/*.py", "protocols/**/*.py", "devices/simulation/lowering.py")


@cache
def _edition() -> str:
    package = Path(qanom.__file__).parent
    files = sorted(file for pattern in _SOURCES for file in package.glob(pattern))
    return digest([metadata.version("cirq-core"), *(file.read_text("utf-8") for file in files)])


def _entry(key: list[str], text: str) -> tuple[str, str]:
    return text, digest([key, text])


def remembered(template: Template, what: str, compute: Callable[[], Any]) -> Any:
    """The JSON that `compute` gives, from a cache that may be deleted, damaged or unwritable."""
    if not template.stock:
        return compute()
    import joblib
    import platformdirs

    key = [_edition(), template.key, what]
    try:
        memory = joblib.Memory(platformdirs.user_cache_path("qanom") / "templates", verbose=0)
        entries = memory.cache(_entry, ignore=["text"], cache_validation_callback=bool)
    except OSError:
        return compute()
    try:
        if entries.check_call_in_cache(key, ""):
            stored = entries.call_and_shelve(key, "").get()
            if stored == _entry(key, stored[0]):
                return json.loads(stored[0])
    except Exception:  # a damaged pickle can raise anything
        with suppress(OSError):
            entries.clear(warn=False)
    value = compute()
    with suppress(OSError), warnings.catch_warnings(action="ignore"):
        entries.call(key, json.dumps(value))
    return value


def circuit_text(template: Template) -> dict[str, Any]:
    """The template as a run stores it."""

    def describe() -> dict[str, Any]:
        import cirq

        try:
            return {"circuit_json": cirq.to_json(template.circuit, indent=None)}
        except (TypeError, ValueError):  # a user's own gate class
            return {"circuit_json": None, "circuit_diagram": str(template.circuit)}

    return remembered(template, "text", describe)

"""JSON files: one point, a list of points, or an object of named points."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from qanom.core.limits import check_memory
from qanom.errors import QanomError
from qanom.measurements.packed import Measurements
from qanom.shots.importers.reading import Reading, StatedSettings, bits_of_keys, checked_counts
from qanom.shots.importers.results import circuits_of, is_result, reading_of


def read_json(path: Path, n_qubits: int | None) -> Reading:
    """A point is a tool's result, or a list of its settings' counts, bitstrings or results."""
    check_memory(10 * path.stat().st_size, "Reading it", "Split it by points.")
    document = json.loads(path.read_bytes())
    arrays = document if isinstance(document, dict) and "counts" in document else {}
    settings, named = StatedSettings.of(arrays), _points(arrays.get("counts", document))
    points, width = list(named.values()), settings.width(n_qubits)
    if of_tools := all(is_result(entry) for point in points for entry in point):
        points = [[c for result in point for c in circuits_of(result, width)] for point in points]
    elif not all(_is_counts(entry) for point in points for entry in point):
        raise _no_points()
    if len(set(map(len, points))) > 1 or not points[0]:
        raise QanomError("Its points have different numbers of settings, so they share none.")
    reading = reading_of(points) if of_tools else _of_counts(points, width)
    return replace(reading, settings=settings, points=list(map(str, named)), arrays=arrays)


def _points(content: Any) -> dict[Any, list[Any]]:
    """The points by name, each as a list. A result of Cirq is a setting, and Qiskit's a point."""
    if is_result(content) or (isinstance(content, list) and all(map(_is_setting, content))):
        content = [content]
    elif isinstance(content, list) and len(content) > 1 and all(map(_is_batched, content)):
        raise QanomError(
            "A list of single Cirq results, as from run_batch, has two readings: one point's "
            "settings, or points under one setting. Save one flat list for the first, and an "
            "object of named points for the second."
        )
    named = dict(enumerate(content)) if isinstance(content, list) else content
    if not (isinstance(named, dict) and named):
        raise _no_points()
    named = {name: [point] if is_result(point) else point for name, point in named.items()}
    if not all(isinstance(point, list) and point for point in named.values()):
        raise _no_points()
    return named


def _no_points() -> QanomError:
    return QanomError('Give a list for each point, of one {"0101": 12, ...} for each setting.')


def _is_counts(entry: Any) -> bool:
    if isinstance(entry, dict):
        return not is_result(entry)
    return isinstance(entry, list) and bool(entry) and all(isinstance(s, str) for s in entry)


def _is_setting(entry: Any) -> bool:
    return _is_counts(entry) or (isinstance(entry, dict) and "cirq_type" in entry)


def _is_batched(entry: Any) -> bool:
    return (
        isinstance(entry, list) and len(entry) == 1 and is_result(entry[0]) and _is_setting(*entry)
    )


def _of_counts(points: list[list[Any]], n_qubits: int | None) -> Reading:
    circuits = [checked_counts(setting) for point in points for setting in point]
    bits, registers = bits_of_keys([key for counts in circuits for key in counts], n_qubits)
    totals = np.reshape([sum(counts.values()) for counts in circuits], (len(points), -1))
    repeats = [count for counts in circuits for count in counts.values()]
    return Reading(Measurements.of_rows(bits, totals, repeats), registers=registers)

"""What a stored calibration gives the shots of each lane."""

from __future__ import annotations

from typing import Any

import numpy as np

from qanom.calibration.lanes import responses
from qanom.calibration.redraws import redraw_signs, redrawn_confusion
from qanom.identity import digest
from qanom.measurements import Measurements
from qanom.store import Document
from qanom.store.formats import upgraded_readout


def lane_corrections(
    record: Document, settings: np.ndarray, redraw: int | None
) -> list[dict[str, Any]]:
    """The fields of each lane's `Block`, as measured or in one of the calibration's redraws."""
    record = upgraded_readout(record)
    confusion, has_references = record["confusion"], "reference_shots" in record
    n_lanes, n_qubits = confusion.shape[:2]
    # A lane has two rates a qubit for readout, and at most three for its reference row.
    signs = np.zeros((n_lanes, 5, n_qubits))
    if redraw is not None:
        # By content, since a simulator gives every job the same calibration under another name.
        measured = [confusion, record["reference_packed"]] if has_references else [confusion]
        seed = int(digest([], *measured), 16)
        signs = redraw_signs(seed, redraw, n_lanes, 5 * n_qubits).reshape(signs.shape)
        confusion = redrawn_confusion(confusion, record["shots"], signs[:, :2].swapaxes(1, 2))
    lanes: list[dict[str, Any]] = [{"confusion": matrices} for matrices in confusion]
    if not has_references:
        return lanes
    references = Measurements(record["reference_packed"], n_qubits, record["reference_shots"])
    for lane, fields in enumerate(lanes):
        fields["reference"] = references.take(slice(lane, lane + 1), slice(None))
        fields["reference_error"] = signs[lane, 2, 0]
    if "reference_ideal" in record:
        ideal = record["reference_ideal"]
        found = responses(references, confusion, ideal, settings, signs[:, 2 : 2 + len(ideal)])
        for fields, response in zip(lanes, zip(*found, strict=True), strict=True):
            fields["response"] = response
    return lanes

"""A segment's shots, split by lane, each with what its stored calibration says of that lane."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from qanom.core.identity import digest
from qanom.devices.calibration.lanes import lanes_of, responses
from qanom.devices.calibration.redraws import redraw_signs, redrawn_confusion
from qanom.errors import DamagedRunError
from qanom.lab.experiment import Experiment
from qanom.lab.extras import device_shots
from qanom.measurements import Measurements
from qanom.records import Block, Shots
from qanom.store import Document
from qanom.store.catalog import Match
from qanom.store.formats import lanes_by_position, upgraded_readout


def lost_calibration(key: str) -> DamagedRunError:
    return DamagedRunError(
        f"The readout calibration {key} is missing from the run. Restore it from a copy, or run "
        "again with the backend to measure anew."
    )


def blocks_of(
    experiment: Experiment, match: Match, shots: Shots, redraw: int | None
) -> Iterator[Block]:
    """One block for each lane that the circuits ran on."""
    facts = match.header.description
    if facts["readout"] is None:
        yield Block(match.items, match.settings, shots)
        return
    if (record := experiment.readout(facts["readout"])) is None:
        raise lost_calibration(facts["readout"])
    _count(experiment, facts["readout"], record)
    if (check := experiment.order_key) not in experiment.usage:
        _count(experiment, check, experiment.store.record("order", check))
    settings = match.header.settings[match.columns] // experiment.bare_template.n_shares
    corrections = _lane_corrections(record, settings, redraw)
    if (lanes := lanes_by_position(facts, match.rows, len(corrections))) is None:
        lanes = lanes_of(match.header.keys[match.rows], facts["lanes"])
    for lane in np.unique(lanes).tolist():
        on_lane = np.flatnonzero(lanes == lane)
        own = shots.take(on_lane, slice(None))
        yield Block(match.items[on_lane], match.settings, own, **corrections[lane])


def _count(experiment: Experiment, key: str, record: Document | None) -> None:
    if record is not None:
        shots = device_shots(record)
        experiment.usage.add_shots(key, shots.shape, slice(None), shots, True)


def _lane_corrections(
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

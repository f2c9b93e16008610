"""Reads a plan's shots for a subset of the qubits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from qanom.calibration.readout import invert_confusion
from qanom.protocols.base import Request
from qanom.records import Block, Plan


def read_blocks(
    request: Request, plan: Plan, qubits: list[int]
) -> Iterator[tuple[Block, np.ndarray | None]]:
    """Each block, with the readout correction [qubit, true, read] to apply to it, if any."""
    for block in request.measurements.read(plan):
        correction = None
        if block.confusion is not None and "readout" in request.mitigations:
            correction = invert_confusion(block.confusion, qubits)
        yield replace(block, shots=block.shots.subset(qubits)), correction

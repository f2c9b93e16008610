"""Check circuits: some of the calibration rows' circuits, measured again to show a drift.

The manual, the messages and the stored records call them references.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qanom.core.identity import mix, point_keys
from qanom.detectors.drift.change import Change, compare
from qanom.detectors.rounds import Blocks
from qanom.devices.calibration.lanes import lanes_of
from qanom.kernels import QuantumKernel
from qanom.lab.samples import Repeated
from qanom.mitigation import choose_mitigations
from qanom.mitigation.drift import Readings
from qanom.protocols.pairwise import PairProtocol
from qanom.protocols.projected import measure_qubits

# Check circuits add this share to a batch's circuits, within these bounds.
_SHARE, _FEWEST, _MOST = 0.08, 8, 240
_TRIES_A_LANE = 256
# The fewest shots of a circuit in a readout calibration.
_CALIBRATION_SHOTS = 2500


@dataclass(frozen=True)
class CheckCircuits:
    """The angles of each circuit's point, and under a pairwise protocol of its second point."""

    rows: np.ndarray
    columns: np.ndarray | None = None
    # Which repetition of each row is meant, if not its first measurement.
    repetitions: np.ndarray | None = None

    @classmethod
    def among(cls, training: Blocks, pairwise: bool) -> CheckCircuits:
        """Enough for the largest batch. Keys decide which, so every fit picks the same ones."""
        if not pairwise:
            return cls(_by_key(np.vstack([rows for rows, _ in training]))[:_MOST])
        pairs = []
        for rows, columns in training:
            rows = _by_key(rows)[:_MOST]
            met = np.roll(rows, 1, axis=0) if columns is None else _by_key(columns)
            # Few rows each meet several columns.
            turn, row = np.divmod(np.arange(_MOST), len(rows))
            pairs.append(np.hstack([rows[row], met[(row + turn) % len(met)]]))
        rows, met = np.hsplit(_by_key(np.vstack(pairs)), 2)
        apart = point_keys(rows) != point_keys(met)
        return cls(rows[apart][: _MOST // 2], met[apart][: _MOST // 2])

    def __len__(self) -> int:
        return len(self.rows)

    def joined(self, other: CheckCircuits) -> CheckCircuits:
        met = [each.columns for each in (self, other) if each.columns is not None]
        return CheckCircuits(np.vstack([self.rows, other.rows]), np.vstack(met) if met else None)

    def for_batch(self, n_items: int) -> CheckCircuits:
        """The first few, for a batch of that many points or pairs."""
        # A pair takes two circuits, since its new point is also measured against itself.
        share = _SHARE if self.columns is None else _SHARE / 2
        count = max(int(share * n_items), _FEWEST)
        met = None if self.columns is None else self.columns[:count]
        return CheckCircuits(self.rows[:count], met)

    def repeated(self, salt: int, n_lanes: int) -> CheckCircuits:
        """The same circuits as new samples.

        So they are planned, paid for and stored as any rows are, in their batch's own jobs. Each
        takes a repetition that keeps its lane, and a pair's order.
        """
        tries = np.append(0, 1 + mix(salt, np.arange(_TRIES_A_LANE * n_lanes)) % 2**31).astype(int)
        repetitions = []
        for number, row in enumerate(self.rows):
            keys = point_keys(np.tile(row, (len(tries), 1)), tries)
            place = lanes_of(keys, n_lanes)
            if self.columns is not None:
                met = point_keys(self.columns[number][None])
                pairs = mix(np.minimum(keys, met), np.maximum(keys, met))
                place = 2 * lanes_of(pairs, n_lanes) + (keys < met)
            repetitions.append(tries[1 + np.argmax(place[1:] == place[0])])
        return replace(self, repetitions=np.array(repetitions))

    def samples(self, which: slice = slice(None)) -> Any:
        """Those rows, as a kernel takes them."""
        rows = self.rows[which]
        return rows if self.repetitions is None else Repeated(rows, self.repetitions[which])

    def blocks(self) -> Blocks:
        if self.columns is None:
            return [(self.samples(), None)] if len(self) else []
        return [(self.samples(slice(i, i + 1)), met[None]) for i, met in enumerate(self.columns)]

    def readings(self, kernel: QuantumKernel) -> Readings:
        if self.columns is not None:
            entries = [kernel.block(*pair) for pair in self.blocks()]
            stderr = np.vstack([entry.shot_noise() for entry in entries])
            return np.vstack([entry.value for entry in entries]), stderr**2
        if kernel.resolved_protocol().has_coordinates:
            return kernel.coordinates(self.samples())
        (request, *_), point_of_row = kernel.requests(self.samples())
        value, variance = measure_qubits(request, list(range(request.n_qubits)))
        shape = len(self), -1
        return value[point_of_row].reshape(shape), variance[point_of_row].reshape(shape)


def change_between(
    first: CheckCircuits,
    again: CheckCircuits,
    kernel: QuantumKernel,
    recalibrated: bool,
    since: str | None,
) -> tuple[Change, bool]:
    """The change between two measurements, and whether the second ran on several lanes.

    Only readout is corrected, since other mitigations would correlate the values' errors.
    If the device was `recalibrated` in between, the calibrations' own shot noise is no drift.
    The shots of `first` are those from `since` on.
    """
    protocol, plain = kernel.resolved_protocol(), sharing(kernel)
    readout = choose_mitigations(kernel.mitigation, protocol) & {"readout"}
    plain.set_params(mitigation=list(readout) or "none", since=None)
    (request, *_), _ = plain.requests(again.samples(slice(None if again.columns is None else 1)))
    blocks, common, of_lanes = list(request.blocks), 0.0, 0.0
    if readout and recalibrated and blocks[0].confusion is not None:
        confusions = np.unique([block.confusion for block in blocks], axis=0)
        errors = np.maximum(confusions[..., 0, 1], confusions[..., 1, 0]).mean(axis=0)
        variances = 2 * errors / (1 - errors) ** 2 / _CALIBRATION_SHOTS
        common = variances.sum() if first.columns is not None else 4 * variances.max()
        of_lanes = 0.0 if blocks[0].response is None else 2 / _CALIBRATION_SHOTS
        common = (common + of_lanes) / len(confusions)
    centre = None if protocol.has_coordinates else 0.0
    if isinstance(protocol, PairProtocol):
        centre = protocol._mixed_value(request.n_qubits)
    old, (new, noise) = first.readings(sharing(plain, since=since)), again.readings(plain)
    return compare(old, (new, noise + of_lanes), centre, common), blocks[0].reference is not None


def sharing(kernel: QuantumKernel, **attributes: Any) -> QuantumKernel:
    """A copy whose circuits count as the kernel's own."""
    twin: Any = copy.copy(kernel)
    twin.__dict__.update(_usage=kernel.usage, _session=kernel.lab.session, **attributes)
    return twin


def _by_key(rows: np.ndarray) -> np.ndarray:
    """The distinct rows, in an order that has nothing to do with their values or their keys."""
    return rows[np.unique(mix(point_keys(rows), 0), return_index=True)[1]]

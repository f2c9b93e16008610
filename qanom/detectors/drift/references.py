"""Circuits of the calibration rows that are measured again, and their two measurements."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qanom.calibration.lanes import lanes_of
from qanom.detectors.rounds import Blocks
from qanom.identity import mix, point_keys
from qanom.kernels import QuantumKernel
from qanom.mitigation import choose_mitigations
from qanom.mitigation.drift import Change, Readings, compare
from qanom.protocols.pairwise import PairProtocol
from qanom.protocols.projected import measure_qubits
from qanom.samples import Repeated

# References add this share to a batch's circuits, within these bounds.
_SHARE, _FEWEST, _MOST = 0.08, 8, 240
_TRIES_A_LANE = 256
# The fewest that a circuit of a calibration has.
_CALIBRATION_SHOTS = 2500


@dataclass(frozen=True)
class References:
    """The angles of some points, and under a pairwise protocol of the point that each one meets."""

    rows: np.ndarray
    columns: np.ndarray | None = None
    # Which repetition of each row is meant, if not its first measurement.
    repetitions: np.ndarray | None = None

    @classmethod
    def among(cls, training: Blocks, pairwise: bool) -> References:
        """As many as the largest batch takes. Keys order them, so they are the same in any fit."""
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

    def part(self, which: slice) -> References:
        return References(self.rows[which], None if self.columns is None else self.columns[which])

    def joined(self, other: References) -> References:
        met = [each.columns for each in (self, other) if each.columns is not None]
        return References(np.vstack([self.rows, other.rows]), np.vstack(met) if met else None)

    def for_batch(self, n_items: int) -> References:
        """A pair takes two circuits, since its new point is also measured against itself."""
        share = _SHARE if self.columns is None else _SHARE / 2
        return self.part(slice(max(int(share * n_items), _FEWEST)))

    def repeated(self, salt: int, n_lanes: int) -> References:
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
        return value[point_of_row].reshape(len(self), -1), variance[point_of_row].reshape(
            len(self), -1
        )


def change_between(
    first: References,
    again: References,
    kernel: QuantumKernel,
    recalibrated: bool,
    since: str | None,
) -> tuple[Change, bool]:
    """Of values without the corrections that tie their errors together, and whether lanes ran them.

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

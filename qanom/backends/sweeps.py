"""A job as the rows of a sweep, and the bits that come back, checked, as shots."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from qanom.devices import compilation
from qanom.errors import JobLostError
from qanom.measurements.packed import Measurements, packed_size
from qanom.records import MEASUREMENT_KEY, Job, slots_of

if TYPE_CHECKING:
    import cirq


@dataclass(frozen=True)
class Sweep:
    """What a device runs for a job: one circuit of all lanes, and a row of its values each time."""

    program: compilation.Program
    table: np.ndarray

    @classmethod
    def of(cls, job: Job, program: compilation.Program) -> Sweep:
        return cls(program, program.sweep_table(job))

    def points(self) -> cirq.Zip:
        return sweep_of(self.program.swept_symbols, self.table)


def in_requests(sweeps: Sequence[Sweep], most_rows: int) -> list[list[Sweep]]:
    """The sweeps' rows, in their order, at most that many to a request."""
    requests: defaultdict[int, list[Sweep]] = defaultdict(list)
    start = 0
    for sweep in sweeps:
        of_row = (start + np.arange(len(sweep.table))) // most_rows
        for number in np.unique(of_row).tolist():
            requests[number].append(Sweep(sweep.program, sweep.table[of_row == number]))
        start += len(sweep.table)
    return list(requests.values())


@dataclass(frozen=True)
class Layout:
    """Which row and lane of a sweep each circuit of a job has. It is plain JSON, for a handle."""

    lane_of_item: list[int]
    n_lanes: int
    n_settings: int
    n_measured: int
    # The names of the measured qubits, lane after lane.
    qubits: list[str]

    @classmethod
    def of(cls, job: Job, measured: Sequence[Sequence[str]] = ((),)) -> Layout:
        lanes, qubits = job.lanes_among(len(measured)), [name for lane in measured for name in lane]
        return cls(lanes.tolist(), len(measured), job.shape[1], job.template.n_measured, qubits)

    @property
    def n_rows(self) -> int:
        return int(np.bincount(self.lane_of_item).max()) * self.n_settings

    def shots(self, rows: Sequence[np.ndarray | None]) -> Measurements:
        """From each row's bits (shot, measured qubit). A row that failed is None, and has none."""
        if len(rows) != self.n_rows:
            raise JobLostError(
                f"The sampler returned {len(rows)} results for {self.n_rows} circuits. "
                "Nothing of this job was kept."
            )
        width = self.n_measured
        counts = np.array([0 if bits is None else len(bits) for bits in rows])
        data = np.zeros((len(rows), self.n_lanes, counts.max(), packed_size(width)), np.uint8)
        for row, bits in zip(data, rows, strict=True):
            if bits is not None:
                by_lane = _checked(bits, self.n_lanes * width).reshape(-1, self.n_lanes, width)
                row[:, : len(bits)] = np.packbits(by_lane != 0, axis=2).swapaxes(0, 1)
        lanes = np.array(self.lane_of_item)
        of_circuit = slots_of(lanes)[:, None] * self.n_settings + np.arange(self.n_settings)
        return Measurements(data[of_circuit, lanes[:, None]], width, counts[of_circuit])


def _checked(bits: np.ndarray, width: int) -> np.ndarray:
    if bits.ndim != 2 or bits.shape[1] != width:
        raise JobLostError(
            f"The sampler returned an array of shape {bits.shape}, not (shots, {width})."
        )
    if not len(bits):
        raise JobLostError("The sampler returned no shots for a circuit.")
    if not ((bits == 0) | (bits == 1)).all():
        raise JobLostError("The sampler returned outcomes other than 0 and 1.")
    return bits


def sweep_of(symbols: Sequence[str], table: np.ndarray) -> cirq.Zip:
    import cirq

    if not symbols:  # Cirq would take that for a sweep of no rows
        symbols, table = ["unused"], np.zeros((len(table), 1))
    return cirq.Zip(*map(cirq.Points, symbols, table.T.tolist()))


def bits_of(results: Sequence[cirq.Result], sweep: cirq.Sweep | None = None) -> list[np.ndarray]:
    """Each result's bits. Given the sweep, results that echo other values than its are refused."""
    results = list(results) if isinstance(results, Iterable) else []
    if sweep is not None and len(sweep) == len(results):
        for result, asked in zip(results, sweep.param_tuples(), strict=True):
            _check_echo(result, dict(asked))
    try:
        return [np.asarray(result.measurements[MEASUREMENT_KEY]) for result in results]
    except (AttributeError, KeyError, ValueError):
        raise JobLostError(
            f"The sampler's result has no single measurement under the key {MEASUREMENT_KEY!r}."
        ) from None


def _check_echo(result: cirq.Result, asked: dict) -> None:
    # A service may echo the parameters as float32, or not at all.
    echoed = getattr(getattr(result, "params", None), "param_dict", {})
    for symbol, value in echoed.items():
        wanted = asked.get(str(symbol), value)
        if abs(value - wanted) > 1e-5 * (1 + abs(wanted)):
            raise JobLostError(
                "The sampler returned its results in another order than the sweep's."
            )

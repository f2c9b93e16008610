"""States and outcome probabilities of a template, for many parameter rows at once."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from qanom.core.limits import check_simulable
from qanom.core.native import in_parallel, slices, thread_count
from qanom.devices.simulation.fusion import SLOTS, StepTable
from qanom.devices.simulation.interpreter import fill_probabilities
from qanom.devices.simulation.lowering import lower
from qanom.records import GateList, Job, Template

_PROBABILITIES_AT_ONCE = 1 << 21


@lru_cache(maxsize=32)
def _programs(lowered: GateList) -> tuple[StepTable, StepTable]:
    """The circuit in two parts: a prefix that depends on the left point alone, and the rest."""
    prefix, suffix, touched = [], [], set[int]()
    for gate in lowered.gates:
        if gate.slot in ("x", "") and touched.isdisjoint(gate.qubits):
            prefix.append(gate)
        else:
            suffix.append(gate)
            touched.update(gate.qubits)
    return StepTable(prefix, lowered.n_qubits), StepTable(suffix, lowered.n_qubits)


def states(preparation: Template, parameters: np.ndarray) -> np.ndarray:
    """The prepared states, up to a global phase: (point, real or imaginary, amplitude)."""
    check_simulable(preparation.n_qubits)
    if (lowered := lower(preparation)) is not None:
        prefix, _ = _programs(lowered)
        return prefix.states(prefix.tables(parameters))
    result = np.empty((len(parameters), 2, 1 << preparation.n_qubits))
    for state, values in zip(result, parameters, strict=True):
        vector = preparation.circuit.final_state_vector(
            param_resolver=dict(zip(preparation.symbols, values.tolist(), strict=True)),
            dtype=np.complex128,
        )
        state[:] = vector.real, vector.imag
    return result


def as_complex(states: np.ndarray) -> np.ndarray:
    return states[:, 0] + 1j * states[:, 1]


def probabilities(lowered: GateList, job: Job) -> Iterator[tuple[slice, np.ndarray]]:
    """Outcome probabilities (circuit, outcome), for one slice of the circuits after another."""
    prefix, suffix = _programs(lowered)
    tables = [p.tables(job.points, job.points, job.settings) for p in (prefix, suffix)]
    grid = np.zeros((*job.shape, len(SLOTS)), np.int64)
    grid[..., 0], grid[..., 2] = job.left[:, None], np.arange(job.shape[1])
    grid[..., 1] = 0 if job.right is None else job.right[:, None]
    rows = grid.reshape(-1, len(SLOTS))

    basis = np.arange(1 << lowered.n_qubits, dtype=np.uint32)
    outcome_of_state = np.zeros_like(basis)
    for qubit in lowered.measured:
        outcome_of_state = 2 * outcome_of_state + ((basis >> (lowered.n_qubits - 1 - qubit)) & 1)

    def compute(rows: np.ndarray) -> np.ndarray:
        result = np.empty((len(rows), 1 << len(lowered.measured)))
        programs = prefix.steps, tables[0], suffix.steps, tables[1]
        in_parallel(
            lambda part: fill_probabilities(*programs, rows[part], outcome_of_state, result[part]),
            len(rows),
            len(basis) * lowered.n_qubits * (1 + len(suffix.steps)),
        )
        return result

    step = max(thread_count(), _PROBABILITIES_AT_ONCE >> len(lowered.measured))
    for circuits in slices(len(rows), step):
        yield circuits, compute(rows[circuits])

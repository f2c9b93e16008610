"""The two noiseless simulators, state vectors and matrix product states, and the choice of one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from qanom.errors import QanomError
from qanom.limits import MAX_SIMULATED_QUBITS, check_memory, check_simulable
from qanom.measurements import Measurements
from qanom.measurements.packed import packed_size
from qanom.native import fewer_blas_threads, in_parallel, thread_count
from qanom.records import GateList, Job, Template
from qanom.simulation import fidelity, simulator
from qanom.simulation.chains import chain_of
from qanom.simulation.counters import counters_of
from qanom.simulation.lowering import lower
from qanom.simulation.mps import BondLimit, ProductStates, tail_matrices
from qanom.simulation.mps_loops import draw_bits, fill_fidelities

# Up to here a state vector is quick whatever the circuit.
_ALWAYS_VECTORS = 14
_COLUMNS_AT_ONCE = 128
_BITS_AT_ONCE = 1 << 24
_AMPLITUDES_AT_ONCE = 1 << 22


@dataclass
class Engine:
    """Simulates without noise. `discarded` is the most weight that any of its states has lost."""

    limit: BondLimit = field(default_factory=BondLimit)
    always_mps: bool = False
    discarded: float = 0.0

    def takes_mps(self, template: Template) -> bool:
        """By the template alone, so that no shot depends on what else is asked for."""
        if self.always_mps or template.n_qubits > MAX_SIMULATED_QUBITS:
            return True
        if template.n_qubits <= _ALWAYS_VECTORS or (lowered := lower(template)) is None:
            return False
        bond = chain_of(lowered).largest_bond
        return bond <= self.limit.max_bond and 100 * bond**2 < 1 << template.n_qubits

    def check(self, template: Template) -> None:
        if self.takes_mps(template):
            self.limit.check(_lowered(template))
        else:
            check_simulable(template.n_qubits)

    def fidelities(
        self,
        preparation: Template,
        parameters: np.ndarray,
        rows: np.ndarray,
        columns: np.ndarray,
        prepare: Callable[[Template, np.ndarray], np.ndarray] = simulator.states,
    ) -> np.ndarray:
        """|⟨ψᵢ|ψⱼ⟩|² for i in `rows` and j in `columns`, which index `parameters`."""
        if not self.takes_mps(preparation):
            return fidelity.fidelities(preparation, parameters, rows, columns, prepare)
        if len(columns) > len(rows):
            return self.fidelities(preparation, parameters, columns, rows).T.copy()
        self.check(preparation)
        lowered, symmetric = _lowered(preparation), np.array_equal(rows, columns)
        size = len(columns) * self.limit.state_bytes(lowered)
        check_memory(3 * size, "Holding those states", "Take fewer rows, or a lower bond.")
        found = np.zeros((len(rows), len(columns)))

        def flat(which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            states = self._states(lowered, {"x": parameters[which]}, len(which))
            return states.flat(), np.array(states.bonds)

        held = [
            (start, np.ascontiguousarray(np.stack([part.real.T, part.imag.T], axis=1)))
            for start in range(0, len(columns), _COLUMNS_AT_ONCE)
            for part in [flat(columns[start : start + _COLUMNS_AT_ONCE])[0]]
        ]

        def fill(batch: slice) -> None:
            own, bonds = flat(rows[batch])
            for start, block in held:
                if not symmetric or start < batch.stop:
                    part = found[batch, start : start + block.shape[2]]
                    fill_fidelities(own, block, bonds, part)

        _on_threads(fill, self.limit.batches(lowered, len(rows), 4 * thread_count()))
        return np.tril(found) + np.tril(found, -1).T if symmetric else found

    def bloch_vectors(self, preparation: Template, parameters: np.ndarray) -> np.ndarray:
        """⟨X⟩, ⟨Y⟩ and ⟨Z⟩ of each prepared state: (point, qubit, 3)."""
        self.check(preparation)
        found = np.empty((len(parameters), n_qubits := preparation.n_qubits, 3))
        if self.takes_mps(preparation):
            lowered = _lowered(preparation)

            def fill(batch: slice) -> None:
                values = parameters[batch]
                found[batch] = self._states(lowered, {"x": values}, len(values)).bloch_vectors()

            _on_threads(fill, self.limit.batches(lowered, len(parameters), thread_count()))
            return found
        for start in range(0, len(found), step := max(1, _AMPLITUDES_AT_ONCE >> n_qubits)):
            real, imag = simulator.states(preparation, parameters[start : start + step]).swapaxes(
                0, 1
            )
            vectors = real + 1j * imag
            for qubit in range(n_qubits):
                zero, one = np.moveaxis(vectors.reshape(len(real), 1 << qubit, 2, -1), 2, 0)
                coherence = 2 * np.einsum("rab,rab->r", zero.conj(), one)
                height = 1 - 2 * np.einsum("rab,rab->r", one.conj(), one).real
                found[start : start + step, qubit] = np.c_[coherence.real, coherence.imag, height]
        return found

    def mps_shots(self, job: Job) -> Measurements:
        """The settings of an item share its state, unless they act before its last gates."""
        lowered, (n_items, n_settings) = _lowered(job.template), job.shape
        chain, counters = chain_of(lowered), counters_of(job.seeds, job.first_shot)
        sites = [chain.site_of_qubit[qubit] for qubit in lowered.measured]
        in_order = sites == list(range(lowered.n_qubits))
        packed = np.empty((*job.shape, job.shots, packed_size(len(sites))), np.uint8)
        step = 1 if "u" in chain.slots else n_settings
        groups = [slice(start, start + step) for start in range(0, n_settings, step)]

        def fill(items: slice) -> None:
            sides = {"x": job.left, "y": job.right}
            values = {
                slot: job.points[side[items]] for slot, side in sides.items() if side is not None
            }
            for settings in groups:
                values["u"] = job.settings[settings]
                states = self._states(lowered, values, len(values["x"]))
                flat, bonds = states.flat(), np.array(states.bonds)
                turns = tail_matrices(chain, values, step)
                rows = max(1, _BITS_AT_ONCE // (step * job.shots * lowered.n_qubits))
                for start in range(0, len(flat), rows):
                    own = flat[start : start + rows]
                    where = slice(items.start + start, items.start + start + len(own)), settings
                    bits = np.empty((len(own), step, job.shots, lowered.n_qubits), np.uint8)
                    draw_bits(own, bonds, turns, counters[where].copy(), bits)
                    packed[where] = Measurements.of_bits(
                        bits if in_order else bits[..., sites]
                    ).packed

        _on_threads(fill, self.limit.batches(lowered, n_items, thread_count()))
        return Measurements(packed, len(sites), np.full(job.shape, job.shots))

    def _states(
        self, lowered: GateList, values: dict[str, np.ndarray], count: int
    ) -> ProductStates:
        states = ProductStates.of(lowered, values, count, self.limit)
        self.discarded = max(self.discarded, float(states.discarded.max()))
        return states


def _lowered(template: Template) -> GateList:
    if (lowered := lower(template)) is None:
        raise QanomError(
            "A matrix product state takes only gates that Cirq can decompose to three qubits or "
            f"fewer. Give yours a decomposition, or take at most {MAX_SIMULATED_QUBITS} qubits."
        )
    return lowered


def _on_threads(fill: Callable[[slice], None], batches: list[slice]) -> None:
    """Batches are dealt in turn, since later ones may be more work."""
    threads = min(thread_count(), len(batches))
    with fewer_blas_threads():
        in_parallel(lambda own: list(map(fill, batches[own.start :: threads])), threads, np.inf)

"""The two noiseless simulators, state vectors and matrix product states, and the choice of one."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from qanom.core.limits import MAX_SIMULATED_QUBITS, check_memory, check_simulable
from qanom.core.native import fewer_blas_threads, in_parallel, slices, thread_count
from qanom.devices.simulation import fidelity, simulator
from qanom.devices.simulation.chains import Values, chain_of
from qanom.devices.simulation.counters import counters_of
from qanom.devices.simulation.lowering import lower
from qanom.devices.simulation.mps import BondLimit, MatrixProductStates, tail_matrices
from qanom.devices.simulation.mps_loops import draw_bits, fill_fidelities
from qanom.devices.simulation.simulator import as_complex
from qanom.errors import QanomError
from qanom.measurements import Measurements
from qanom.measurements.packed import packed_size
from qanom.records import GateList, Job, Template

# Up to here a state vector is quick whatever the circuit.
_ALWAYS_VECTORS = 14
_COLUMNS_AT_ONCE = 128
_BITS_AT_ONCE = 1 << 24
_AMPLITUDES_AT_ONCE = 1 << 22


@dataclass
class IdealSimulator:
    """Simulates without noise. `discarded` is the most weight that any of its states has lost."""

    limit: BondLimit = field(default_factory=BondLimit)
    always_mps: bool = False
    discarded: float = 0.0

    def takes_mps(self, template: Template) -> bool:
        """The template alone decides, so that no shot depends on what else is asked for."""
        if self.always_mps or template.n_qubits > MAX_SIMULATED_QUBITS:
            return True
        if template.n_qubits <= _ALWAYS_VECTORS or (lowered := lower(template)) is None:
            return False
        bond = chain_of(lowered).largest_bond
        return bond <= self.limit.max_bond and 100 * bond**2 < 1 << template.n_qubits

    def check(self, template: Template) -> None:
        if self.takes_mps(template):
            self.limit.check(lowered_for_mps(template))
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
        if len(columns) > len(rows):
            turned = self.fidelities(preparation, parameters, columns, rows, prepare)
            return np.ascontiguousarray(turned.T)
        if not self.takes_mps(preparation):
            return fidelity.fidelities(preparation, parameters, rows, columns, prepare)
        self.check(preparation)
        lowered, symmetric = lowered_for_mps(preparation), np.array_equal(rows, columns)
        size = len(columns) * self.limit.state_bytes(lowered)
        check_memory(3 * size, "Holding those states", "Take fewer rows, or a lower bond.")
        found = np.zeros((len(rows), len(columns)))

        held = []
        for block in slices(len(columns), _COLUMNS_AT_ONCE):
            flat = self._states(lowered, {"x": parameters[columns[block]]}).flat()
            held.append((block, np.ascontiguousarray(np.stack([flat.real.T, flat.imag.T], axis=1))))

        def fill(batch: slice) -> None:
            states = self._states(lowered, {"x": parameters[rows[batch]]})
            own, bonds = states.flat(), states.bonds
            for block, others in held:
                if not symmetric or block.start < batch.stop:
                    fill_fidelities(own, others, bonds, found[batch, block])

        _on_threads(fill, self.limit.batches(lowered, len(rows), 4 * thread_count()))
        return np.tril(found) + np.tril(found, -1).T if symmetric else found

    def bloch_vectors(self, preparation: Template, parameters: np.ndarray) -> np.ndarray:
        """⟨X⟩, ⟨Y⟩ and ⟨Z⟩ of each prepared state: (point, qubit, 3)."""
        self.check(preparation)
        found = np.empty((len(parameters), n_qubits := preparation.n_qubits, 3))
        if self.takes_mps(preparation):
            lowered = lowered_for_mps(preparation)

            def fill(batch: slice) -> None:
                found[batch] = self._states(lowered, {"x": parameters[batch]}).bloch_vectors()

            _on_threads(fill, self.limit.batches(lowered, len(parameters), thread_count()))
            return found
        for batch in slices(len(found), _AMPLITUDES_AT_ONCE >> n_qubits):
            vectors = as_complex(simulator.states(preparation, parameters[batch]))
            for qubit in range(n_qubits):
                zero, one = np.moveaxis(vectors.reshape(len(vectors), 1 << qubit, 2, -1), 2, 0)
                coherence = 2 * np.einsum("rab,rab->r", zero.conj(), one)
                height = 1 - 2 * np.einsum("rab,rab->r", one.conj(), one).real
                found[batch, qubit] = np.c_[coherence.real, coherence.imag, height]
        return found

    def mps_shots(self, job: Job) -> Measurements:
        """A job's shots. An item's settings share its state, if they only choose the bases."""
        lowered, (n_items, n_settings) = lowered_for_mps(job.template), job.shape
        chain, counters = chain_of(lowered), counters_of(job.seeds, job.first_shot)
        sites = [chain.site_of_qubit[qubit] for qubit in lowered.measured]
        in_order = sites == list(range(lowered.n_qubits))
        packed = np.empty((*job.shape, job.shots, packed_size(len(sites))), np.uint8)
        step = 1 if "u" in chain.slots else n_settings

        def fill(items: slice) -> None:
            sides = {"x": job.left, "y": job.right}
            values = {
                slot: job.points[side[items]] for slot, side in sides.items() if side is not None
            }
            for settings in slices(n_settings, step):
                values["u"] = job.settings[settings]
                states, turns = self._states(lowered, values), tail_matrices(chain, values, step)
                flat, shape = states.flat(), (step, job.shots, lowered.n_qubits)
                for part in slices(len(flat), _BITS_AT_ONCE // math.prod(shape)):
                    bits = np.empty((len(flat[part]), *shape), np.uint8)
                    own_counters = counters[items][part, settings].copy()
                    draw_bits(flat[part], states.bonds, turns, own_counters, bits)
                    measured = bits if in_order else bits[..., sites]
                    packed[items][part, settings] = np.packbits(measured, axis=3)

        _on_threads(fill, self.limit.batches(lowered, n_items, thread_count()))
        return Measurements(packed, len(sites), np.full(job.shape, job.shots))

    def _states(self, lowered: GateList, values: Values) -> MatrixProductStates:
        states = MatrixProductStates.of(lowered, values, len(values["x"]), self.limit)
        self.discarded = max(self.discarded, float(states.discarded.max()))
        return states


def lowered_for_mps(template: Template) -> GateList:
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

"""Simulates a compiled template under a noise model."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from qanom.backends.placed import PlacedBackend, once_a_template
from qanom.backends.qsim import QsimTrajectories
from qanom.core.limits import MAX_SIMULATED_QUBITS, check_simulable
from qanom.devices.simulation import density_matrix
from qanom.devices.simulation.sampling import draw, shots_of
from qanom.devices.simulation.trajectories import MAX_ALIVE, LightCones
from qanom.errors import QanomError
from qanom.measurements.packed import Measurements, packed_size
from qanom.records import Form, Job, Result, Template

if TYPE_CHECKING:
    import cirq

# Keeps a job, the most that a crash can lose, to seconds of simulation.
_COEFFICIENTS_A_JOB, _PRODUCTS_A_JOB = 1 << 26, 1 << 33


def misreading(reads_one: float, reads_zero: float) -> cirq.Gate:
    """Readout error as a channel: the chances of reading 1 for 0, and 0 for 1."""
    import cirq

    # The operators |read⟩⟨prepared|, each with the root of its probability.
    jumps = np.sqrt([1 - reads_one, reads_zero, reads_one, 1 - reads_zero])[:, None] * np.eye(4)
    return cirq.KrausChannel(jumps.reshape(4, 2, 2))


class RehearsalBackend(PlacedBackend):
    """Draws shots from exact density matrices, or for larger circuits from trajectories."""

    @abstractmethod
    def _add_noise(self, circuit: cirq.Circuit) -> cirq.Circuit:
        """The placed, native circuit with its channels, readout error included."""

    @once_a_template
    def noisy_circuit(self, template: Template, lane: int = 0) -> cirq.Circuit:
        """What is simulated. Its symbols are those of `program(template)`."""
        return self._add_noise(self.program(template).lane_circuit(lane))

    def check(self, template: Template, shots: int, form: Form) -> None:
        super().check(template, shots, form)
        if _is_narrow(template) or self._fits_light_cones(template):
            return
        if template.n_qubits > MAX_SIMULATED_QUBITS:
            raise QanomError(
                f"To rehearse this with noise, {self._cones(template, 0).most_alive} of its "
                f"{template.n_qubits} qubits must be held at once, and at most {MAX_ALIVE} can be. "
                "Take fewer layers or qubits, or --entanglement line."
            )
        check_simulable(template.n_qubits)

    def most_rows(self, template: Template, shots: int) -> int:
        lanes = self.n_lanes(template)
        if not _is_narrow(template) and self._fits_light_cones(template):
            return _PRODUCTS_A_JOB // (shots * self._cones(template, 0).work * lanes)
        return (_COEFFICIENTS_A_JOB >> 2 * template.n_qubits) // lanes * template.n_shares

    def probabilities(self, job: Job) -> np.ndarray:
        """The exact distribution (item, setting, outcome) that `run` draws from."""
        program = self.program(job.template)
        result = np.empty((*job.shape, 1 << job.template.n_measured))
        if job.twirls is not None and job.twirls.shape[1] > 1:
            # Only the settings of one twirl share the state that they measure.
            for twirl in np.unique(job.twirls):
                own = job.twirls[0] == twirl
                part = replace(job, settings=job.settings[own], twirls=np.array([[twirl]]))
                result[:, own] = self.probabilities(part)
            return result
        for lane, items in self._items_by_lane(job):
            turns, shape = program.turns(job, items), (len(items), job.shape[1])
            result[items] = self._fused(job.template, lane).probabilities(turns, shape)
        return result

    def run(self, job: Job) -> Result:
        if _is_narrow(job.template):
            probabilities = self.probabilities(job).reshape(job.seeds.size, -1)
            shots = shots_of(draw(probabilities, job.seeds.ravel(), job.shots, job.first_shot), job)
        else:
            shots = self.trajectory_shots(job)
        ordered = _is_narrow(job.template) or self._fits_light_cones(job.template)
        riders = tuple(self.run(rider).shots for rider in job.riders)
        return Result(shots, ordered, self.placement(job.template), riders)

    def trajectory_shots(self, job: Job) -> Measurements:
        """Each shot from a trajectory of its own: by light cones where they fit, else on qsim."""
        template, program = job.template, self.program(job.template)
        packed = np.empty((*job.shape, job.shots, packed_size(template.n_measured)), np.uint8)
        simulator: LightCones | QsimTrajectories
        for lane, items in self._items_by_lane(job):
            if self._fits_light_cones(template):
                simulator = self._cones(template, lane)
            else:
                simulator = QsimTrajectories(self.noisy_circuit(template, lane), program.symbols)
            table, seeds = program.lane_table(job, items), job.seeds[items].ravel()
            drawn = simulator.shots(table, seeds, job.shots, job.first_shot)
            packed[items] = drawn.reshape(len(items), *packed.shape[1:])
        return Measurements(packed, template.n_measured, np.full(job.shape, job.shots))

    def _fits_light_cones(self, template: Template) -> bool:
        return self._cones(template, 0).most_alive <= MAX_ALIVE

    @once_a_template
    def _cones(self, template: Template, lane: int) -> LightCones:
        return LightCones(self.noisy_circuit(template, lane), self.program(template).symbols)

    @once_a_template
    def _fused(self, template: Template, lane: int) -> density_matrix.FusedCircuit:
        symbols = self.program(template).symbols
        return density_matrix.FusedCircuit(self.noisy_circuit(template, lane), symbols)

    def _items_by_lane(self, job: Job) -> list[tuple[int, np.ndarray]]:
        lanes = job.lanes_among(len(self.program(job.template).lanes))
        return [(lane, np.flatnonzero(lanes == lane)) for lane in np.unique(lanes).tolist()]


def _is_narrow(template: Template) -> bool:
    return template.n_qubits <= density_matrix.MAX_QUBITS

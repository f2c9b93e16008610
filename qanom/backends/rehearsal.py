"""Simulates a compiled template under a noise model."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from qanom.backends import density_matrix
from qanom.backends.placed import PlacedBackend
from qanom.backends.qsim import run_trajectories
from qanom.backends.sampling import draw, shots_of
from qanom.limits import check_simulable
from qanom.measurements.packed import outcome_dtype
from qanom.records import Form, Job, Result, Template

if TYPE_CHECKING:
    import cirq

# Keeps a job, the most that a crash can lose, to seconds of simulation.
_COEFFICIENTS_A_JOB = 1 << 26


def misreading(reads_one: float, reads_zero: float) -> cirq.Gate:
    """Readout error as a channel: the chances of reading 1 for 0, and 0 for 1."""
    import cirq

    # The operators |read⟩⟨prepared|, each with the root of its probability.
    jumps = np.sqrt([1 - reads_one, reads_zero, reads_one, 1 - reads_zero])[:, None] * np.eye(4)
    return cirq.KrausChannel(jumps.reshape(4, 2, 2))


class RehearsalBackend(PlacedBackend):
    """Draws shots from exact density matrices, or from qsim's trajectories for larger circuits."""

    @abstractmethod
    def _add_noise(self, circuit: cirq.Circuit) -> cirq.Circuit:
        """The placed, native circuit with its channels, readout error included."""

    def noisy_circuit(self, template: Template, lane: int = 0) -> cirq.Circuit:
        """What is simulated. Its symbols are those of `program(template)`."""
        if (template.key, lane) not in self._noisy_circuits:
            circuit = self._add_noise(self.program(template).lane_circuit(lane))
            self._noisy_circuits[template.key, lane] = circuit
        return self._noisy_circuits[template.key, lane]

    def check(self, template: Template, shots: int, form: Form) -> None:
        check_simulable(template.n_qubits)
        super().check(template, shots, form)

    def most_rows(self, template: Template, shots: int) -> int:
        rows = (_COEFFICIENTS_A_JOB >> (2 * template.n_qubits)) // self.n_lanes(template)
        return rows * template.n_shares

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
            key = job.template.key, lane
            if key not in self._fused:
                circuit = self.noisy_circuit(job.template, lane)
                self._fused[key] = density_matrix.FusedCircuit(circuit, program.symbols)
            shape = len(items), job.shape[1]
            result[items] = self._fused[key].probabilities(program.turns(job, items), shape)
        return result

    def run(self, job: Job) -> Result:
        if job.template.n_qubits > density_matrix.MAX_QUBITS:
            outcomes, ordered = self._trajectories(job), False
        else:
            probabilities = self.probabilities(job).reshape(job.seeds.size, -1)
            outcomes = draw(probabilities, job.seeds.ravel(), job.shots, job.first_shot)
            ordered = True
        shots = shots_of(outcomes, job)
        riders = tuple(self.run(rider).shots for rider in job.riders)
        return Result(shots, ordered, self.program(job.template).details(), riders)

    def _trajectories(self, job: Job) -> np.ndarray:
        program, width = self.program(job.template), job.template.n_measured
        outcomes = np.empty((*job.shape, job.shots), outcome_dtype(width))
        for lane, items in self._items_by_lane(job):
            outcomes[items] = run_trajectories(
                self.noisy_circuit(job.template, lane),
                program.symbols,
                program.lane_table(job, items),
                job.seeds[items].ravel(),
                job.shots,
                job.first_shot,
                width,
            ).reshape(len(items), *outcomes.shape[1:])
        return outcomes

    def _items_by_lane(self, job: Job) -> list[tuple[int, np.ndarray]]:
        lanes = job.lanes_among(len(self.program(job.template).lanes))
        return [(lane, np.flatnonzero(lanes == lane)) for lane in np.unique(lanes).tolist()]

    @cached_property
    def _noisy_circuits(self) -> dict[tuple[str, int], cirq.Circuit]:
        return {}

    @cached_property
    def _fused(self) -> dict[tuple[str, int], density_matrix.FusedCircuit]:
        return {}

"""Measures the readout of every qubit of a device, for a snapshot."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import numpy as np

from qanom.backends.base import Backend
from qanom.backends.charges import Charge
from qanom.backends.placed import PlacedBackend
from qanom.core.identity import digest, mix, new_id
from qanom.devices.calibration.readout import confusion_matrices, readout_job
from qanom.devices.calibration.snapshot import Snapshot, qubit_name
from qanom.errors import QanomError
from qanom.records import Cost, Job, Shots, Template

if TYPE_CHECKING:
    import cirq

# About as many as a circuit reads at once, and few enough for a simulator.
_QUBITS_AT_ONCE = 8


class ReadoutSurvey:
    """Prepares 0 and 1 on each working qubit that is not excluded, a group at a time."""

    def __init__(self, backend: Backend, shots: int, seed: int = 0) -> None:
        target = backend.target if isinstance(backend, PlacedBackend) else None
        if target is None or target.snapshot is None:
            raise QanomError(
                f"The backend {backend.identity()['name']} has no device to calibrate. Choose "
                "a chip, such as willow_pink or ibm:fake_fez, or a factory with a device."
            )
        assert isinstance(backend, PlacedBackend)
        if shots > (most := backend.max_shots_per_circuit() or shots):
            raise QanomError(f"This device takes at most {most:,} shots a circuit. Lower --shots.")
        self._backend, self._shots, self._published = backend, shots, target.snapshot
        left_out = {*backend.exclude_qubits, *target.faulty}
        qubits = [qubit for name, qubit in target.qubits.items() if name not in left_out]
        starts = range(0, len(qubits), _QUBITS_AT_ONCE)
        self._groups = [qubits[start : start + _QUBITS_AT_ONCE] for start in starts]
        self.jobs = [self._job(group, seed) for group in self._groups]

    def _job(self, group: list[cirq.Qid], seed: int) -> Job:
        """Compiled now, so that a group which the device cannot run wastes no other."""
        import cirq

        key, width = digest([seed, list(map(qubit_name, group))]), len(group)
        seeds = mix(int(key, 16), np.arange(2)[None])
        job = readout_job(Template(key, cirq.Circuit(), width, width, {}), 1, self._shots, seeds)
        job = replace(job, template=replace(job.template, placed_as=None), id=new_id())
        self._backend.program(job.template, on=group)
        return job

    @property
    def cost(self) -> Cost:
        return Cost(2 * len(self.jobs), 2 * len(self.jobs) * self._shots)

    def charge(self, job: Job) -> Charge:
        requests = self._backend.n_requests(job.template, job.shots, 2)
        return self._backend.charge([(job.template, 2)], job.shots, requests)

    def snapshot(self, results: Sequence[Shots]) -> Snapshot:
        """The published snapshot, with the readout errors measured by the jobs done so far."""
        qubits = dict(self._published.qubits)
        for group, shots in zip(self._groups, results, strict=False):
            for qubit, matrix in zip(group, confusion_matrices(shots)[0], strict=True):
                name, errors = qubit_name(qubit), (float(matrix[1, 0]), float(matrix[0, 1]))
                rounded = tuple(round(error, 9) for error in errors)
                qubits[name] = qubits[name].model_copy(update={"measured_readout": rounded})
        now = datetime.now(UTC).replace(microsecond=0)
        return self._published.model_copy(
            update={"qubits": qubits, "measured": now, "readout_shots": self._shots}
        )

"""Runs batches on the backend and commits each before the next is paid for."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from qanom.acquisition.budget import check_budget
from qanom.acquisition.calibrator import Calibrator
from qanom.acquisition.experiment import Experiment
from qanom.acquisition.forms import compact, compact_form
from qanom.acquisition.journal import Journal, Ticket, new_job_id
from qanom.acquisition.session import CACHE_BYTES
from qanom.acquisition.shortfall import Rectangle
from qanom.backends import Backend
from qanom.backends.base import SEGMENT_BYTES
from qanom.identity import digest, mix
from qanom.limits import check_disk
from qanom.records import Cost, Form, Job, Result, Shots, outcome_dtype
from qanom.store import FolderStore, MemoryStore
from qanom.store.segments import (
    Batch,
    SegmentHeader,
    batch_document,
    header_of,
    read_batch,
    segment_document,
)


@dataclass
class Runner:
    experiment: Experiment
    backend: Backend
    keep: str
    max_shots: int | None
    batch_size: int | None

    def __post_init__(self) -> None:
        self.journal = Journal(self.experiment, self.backend, self.max_shots)
        self.calibrator = Calibrator(self.journal)

    def form(self, shots: int) -> Form:
        if self.keep == "bitstrings":
            return "outcomes"
        experiment = self.experiment
        return compact_form(
            experiment.protocol, experiment.n_qubits, shots, self.backend.calibrates
        )

    def stored_bytes(self, cost: Cost) -> int:
        """About what that many circuits and shots take on disk."""
        protocol, n_qubits = self.experiment.protocol, self.experiment.n_qubits
        shots, n_bits = cost.shots // max(cost.circuits, 1), protocol.n_measured(n_qubits)
        count = np.min_scalar_type(shots).itemsize
        each = {
            "outcomes": shots * outcome_dtype(n_bits).itemsize,
            "histogram": count << n_bits,
            "tally": count * (protocol.tally_width(n_qubits) or 0),
        }
        return cost.circuits * (each[self.form(shots)] + 20)

    def calibration_cost(self, shots: int) -> Cost:
        """Of the readout calibrations that go with a first job of that many shots."""
        return self.calibrator.cost(shots)

    def check(self, cost: Cost) -> None:
        """Refuse a job that the backend, the budget or the disk cannot take."""
        session = self.experiment.session
        shots = cost.shots // max(cost.circuits, 1)
        due = self.calibration_cost(1).shots if cost.shots and self.calibrator.is_due() else 0
        spent = 0 if self.max_shots is None else session.spending.spent()
        check_budget(self.max_shots, spent, cost.shots + due, self.backend.paid)
        if isinstance(session.store, FolderStore):
            check_disk(self.stored_bytes(cost), session.store.path)
        shots = min(shots, self._most_shots(shots))
        self.backend.check(self.experiment.template, shots, self.form(shots))

    def _most_shots(self, shots: int) -> int:
        drawn_as_counts = self.backend.interprets and self.form(shots) != "outcomes"
        in_memory = shots if drawn_as_counts else SEGMENT_BYTES // 4
        return max(1, min(in_memory, self.backend.max_shots_per_circuit() or in_memory))

    def pieces(self, rectangles: Sequence[Rectangle]) -> list[Rectangle]:
        def capacity(shots: int) -> int:
            most = self.backend.max_circuits(self.experiment.template, shots, self.form(shots))
            return max(1, min(most, self.batch_size or most))

        return [
            piece
            for whole in rectangles
            for piece in whole.split(self._most_shots(whole.shots), capacity, self.backend.lanes)
        ]

    def run(self, batches: Iterable[Batch]) -> Iterator[tuple[SegmentHeader, Shots]]:
        """Each batch's segment and compact shots, once it is committed."""
        self.experiment.register()
        sent: deque[tuple[Batch, Ticket, Job]] = deque()

        def jobs() -> Iterator[Job]:
            for batch in batches:
                readout = self.calibrator.key_for(batch.plan.n_circuits * batch.plan.shots)
                job = self._job(batch, new_job_id())
                request = batch_document(batch, {"job_id": job.id, "readout": readout})
                sent.append((batch, self.journal.announce(request), job))
                yield job

        for result in self.backend.run_all(jobs()):
            yield self._commit(*sent.popleft(), result)

    def collect_pending(self) -> None:
        """Finish the paid jobs that an earlier process recorded but did not see return."""
        for ticket, request in self.journal.unfinished():
            if "key" in request:
                batch = read_batch(request)
                job = replace(self._job(batch, ticket.facts["job_id"]), resumed=True)
                self._commit(batch, ticket, job, self.backend.run(job))
            else:
                self.calibrator.measure(ticket, resumed=True)

    def _job(self, batch: Batch, job_id: str) -> Job:
        plan, experiment = batch.plan, self.experiment
        return Job(
            template=experiment.template,
            points=experiment.feature_map.parameters(plan.points.angles),
            left=plan.left,
            right=plan.right,
            settings=batch.setting_values,
            seeds=mix(mix(int(experiment.key, 16), plan.keys)[:, None], plan.settings),
            shots=plan.shots,
            first_shot=batch.first_shot,
            form=self.form(plan.shots),
            id=job_id,
        )

    def _commit(
        self, batch: Batch, ticket: Ticket, job: Job, result: Result
    ) -> tuple[SegmentHeader, Shots]:
        experiment, plan = self.experiment, batch.plan
        store, protocol = experiment.session.store, experiment.protocol
        with self.journal.receiving(ticket, job, result) as facts:
            counts = compact(result.shots, protocol, experiment.n_qubits, bool(facts["readout"]))
            kept = result.shots if self.keep == "bitstrings" and store.persistent else counts
            document = segment_document(batch, kept, facts)
            document.variables.update(protocol.describe_settings(batch.setting_values))
            # A simulator can draw the same shots again, so they need not fill the memory.
            crowded = isinstance(store, MemoryStore) and store.nbytes > CACHE_BYTES
            if crowded and self.backend.reproducible and not self.backend.paid:
                name = digest([experiment.key, batch.first_shot], plan.keys, plan.settings)
                header = header_of(name, document)
            else:
                number = len(experiment.catalog.headers)
                name = store.put("segments", f"{experiment.key}-{number:06}", document)
                experiment.catalog.add(header := header_of(name, document))
                experiment.session.cached(name, lambda: counts)
        return header, counts

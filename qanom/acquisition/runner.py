"""Runs batches on the backend and commits each before the next is paid for."""

from __future__ import annotations

import secrets
import signal
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qanom.acquisition.budget import check_budget
from qanom.acquisition.experiment import Experiment
from qanom.acquisition.forms import compact, compact_form
from qanom.acquisition.session import CACHE_BYTES
from qanom.acquisition.shortfall import Rectangle
from qanom.backends import Backend
from qanom.backends.base import SEGMENT_BYTES
from qanom.calibration.readout import CALIBRATION_SHOTS, confusion_matrices, readout_job
from qanom.errors import BackendError
from qanom.identity import digest, mix
from qanom.limits import check_disk
from qanom.records import Cost, Form, Job, Result, Shots, outcome_dtype
from qanom.store import Document, FolderStore, MemoryStore
from qanom.store.folder import now
from qanom.store.segments import (
    Batch,
    SegmentHeader,
    batch_document,
    header_of,
    read_batch,
    segment_document,
)

# Readout drifts with time, and calibrating it this often adds 1% to the shots.
_SHOTS_BETWEEN_CALIBRATIONS = 200 * CALIBRATION_SHOTS
_SECONDS_BETWEEN_CALIBRATIONS = 900


@dataclass
class _Calibration:
    key: str
    taken: float
    shots_since: int = 0


@dataclass
class Runner:
    experiment: Experiment
    backend: Backend
    keep: str
    max_shots: int | None
    batch_size: int | None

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
        if not (self.backend.calibrates and shots):
            return Cost()
        times = 1 if self.backend.reproducible else 1 + shots // self._shots_between_calibrations
        circuits = times * 2 * self.backend.lanes
        return Cost(circuits, circuits * CALIBRATION_SHOTS)

    @property
    def _shots_between_calibrations(self) -> int:
        return _SHOTS_BETWEEN_CALIBRATIONS * self.backend.lanes

    def check(self, cost: Cost) -> None:
        """Refuse a job that the backend, the budget or the disk cannot take."""
        session = self.experiment.session
        shots = cost.shots // max(cost.circuits, 1)
        due = self.calibration_cost(1).shots if cost.shots and self._calibration_is_due() else 0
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
        sent: deque[tuple[Batch, dict[str, Any], str | None]] = deque()

        def jobs() -> Iterator[Job]:
            for batch in batches:
                shots = batch.plan.n_circuits * batch.plan.shots
                facts = {"job_id": _new_job_id(), "readout": self._readout(shots)}
                sent.append((batch, facts, self._announce(batch_document(batch, facts))))
                yield replace(self._job(batch), id=str(facts["job_id"]))

        for result in self.backend.run_all(jobs()):
            yield self._commit(*sent.popleft(), result)

    def collect_pending(self) -> None:
        """Finish the paid jobs that an earlier process recorded but did not see return."""
        store = self.experiment.session.store
        for name in store.names("pending", f"{self.experiment.key}-"):
            document = store.get(name)
            job_id = document.description["job_id"]
            stored = [header.description["job_id"] for header in self.experiment.catalog.headers]
            if job_id in stored or store.record("readout", job_id):
                store.finish(name)
                continue
            # It counts as spent already, but a lowered limit must still hold.
            shots = document.description["circuits"] * document.description["requested_shots"]
            spent = self.experiment.session.spending.spent()
            check_budget(self.max_shots, spent - shots, shots, self.backend.paid)
            if "key" in document:
                batch = read_batch(document)
                result = self.backend.run(replace(self._job(batch), id=job_id, resumed=True))
                facts = {key: document.description[key] for key in ("job_id", "readout")}
                self._commit(batch, facts, name, result)
            else:
                self._calibrate(job_id, name, resumed=True)

    def _job(self, batch: Batch) -> Job:
        plan, experiment = batch.plan, self.experiment
        seeds = mix(mix(int(experiment.key, 16), plan.keys)[:, None], plan.settings)
        return Job(
            template=experiment.template,
            points=experiment.feature_map.parameters(plan.points.angles),
            left=plan.left,
            right=plan.right,
            settings=batch.setting_values,
            seeds=seeds,
            shots=plan.shots,
            first_shot=batch.first_shot,
            form=self.form(plan.shots),
        )

    def _announce(self, request: Document) -> str | None:
        """Charge a job to the budget and, if it is paid for, record it before it is sent."""
        session, facts = self.experiment.session, request.description
        if self.max_shots is not None:
            session.spending.charge(self.max_shots, facts["circuits"] * facts["requested_shots"])
        if not (self.backend.paid and session.store.persistent):
            return None
        return session.store.put("pending", f"{self.experiment.key}-{facts['job_id']}", request)

    def _provenance(self, result: Result) -> dict[str, Any]:
        snapshot = self.backend.snapshot()
        key = snapshot and digest(snapshot)
        if snapshot:
            self.experiment.session.store.remember("snapshot", str(key), lambda: Document(snapshot))
        return {
            "experiment": self.experiment.key,
            "backend": self.experiment.facts["backend"]["name"],
            "paid": self.backend.paid,
            "time": now(),
            "snapshot": key or None,
            "ordered": result.ordered,
            "details": dict(result.details),
        }

    def _commit(
        self, batch: Batch, facts: dict[str, Any], pending: str | None, result: Result
    ) -> tuple[SegmentHeader, Shots]:
        experiment, plan = self.experiment, batch.plan
        store, protocol = experiment.session.store, experiment.protocol
        with _interrupt_deferred():
            _check_shape(result.shots, (len(plan.left), len(plan.settings)))
            counts = compact(result.shots, protocol, experiment.n_qubits, bool(facts["readout"]))
            kept = result.shots if self.keep == "bitstrings" and store.persistent else counts
            document = segment_document(batch, kept, facts | self._provenance(result))
            document.variables.update(protocol.describe_settings(batch.setting_values))
            # A simulator can draw the same shots again, so they need not fill the memory.
            crowded = isinstance(store, MemoryStore) and store.nbytes > CACHE_BYTES
            if crowded and self.backend.reproducible:
                name = digest([experiment.key, batch.first_shot], plan.keys, plan.settings)
                header = header_of(name, document)
            else:
                number = len(experiment.catalog.headers)
                name = store.put("segments", f"{experiment.key}-{number:06}", document)
                experiment.catalog.add(header := header_of(name, document))
                experiment.session.cached(name, lambda: counts)
            if pending:
                store.finish(pending)
        experiment.usage.new += Cost(plan.n_circuits, int(counts.counts.sum()))
        return header, counts

    def _calibration_is_due(self) -> bool:
        experiment = self.experiment
        if not self.backend.calibrates:
            return False
        if self.backend.reproducible:
            return not experiment.session.store.names("records", f"readout-{experiment.key}-")
        latest = experiment.session.calibrations.get(experiment.key)
        return (
            latest is None
            or latest.shots_since >= self._shots_between_calibrations
            or time.monotonic() - latest.taken > _SECONDS_BETWEEN_CALIBRATIONS
        )

    def _readout(self, shots: int) -> str | None:
        """The readout calibration for the next job, taken now if one is due."""
        experiment = self.experiment
        if self._calibration_is_due():
            # A simulator does not drift: one calibration serves however the run is interrupted.
            key = experiment.key if self.backend.reproducible else _new_job_id()
            self._calibrate(key, self._announce(Document(self._calibration_request(key))), False)
        if not self.backend.calibrates:
            return None
        if self.backend.reproducible:
            return experiment.key
        latest = experiment.session.calibrations[experiment.key]
        latest.shots_since += shots
        return latest.key

    def _calibration_request(self, key: str) -> dict[str, Any]:
        circuits = 2 * self.backend.lanes
        return {"job_id": key, "circuits": circuits, "requested_shots": CALIBRATION_SHOTS}

    def _calibrate(self, key: str, pending: str | None, resumed: bool) -> None:
        experiment, lanes = self.experiment, self.backend.lanes
        store, template = experiment.session.store, experiment.template
        seeds = mix(int(digest(key), 16), np.arange(2 * lanes).reshape(lanes, 2))
        job = readout_job(template, lanes, CALIBRATION_SHOTS, seeds)
        result = self.backend.run(replace(job, id=key, resumed=resumed))
        shots = result.shots
        with _interrupt_deferred():
            _check_shape(shots, job.shape)
            confusion = confusion_matrices(shots, template.n_measured)
            variables: dict[str, Any] = {
                "outcomes": (("lane", "prepared", "shot"), shots.data),
                "shots": (("lane", "prepared"), shots.counts),
                "confusion": (("lane", "qubit", "read", "prepared"), confusion),
            }
            facts = self._calibration_request(key) | self._provenance(result)
            store.put("records", f"readout-{key}", Document(facts, variables))
            if pending:
                store.finish(pending)
        experiment.usage.new += Cost(2 * lanes, int(shots.counts.sum()))
        if not resumed:  # a job collected after a restart may be old
            experiment.session.calibrations[experiment.key] = _Calibration(key, time.monotonic())


def _new_job_id() -> str:
    return secrets.token_hex(8)


def _check_shape(shots: Shots, shape: tuple[int, int]) -> None:
    sound = shots.data.ndim == 3 and shots.data.shape[:2] == shots.counts.shape == shape
    if sound and shots.form == "outcomes":
        sound = shots.counts.max() <= shots.data.shape[2]
    if not sound or shots.counts.min() < 1:
        raise BackendError(
            f"The backend was asked for {shape[0]} x {shape[1]} circuits and returned shots of "
            f"shape {shots.data.shape}, or none for some. They were not stored."
        )


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Ctrl-C waits until shots that have come back are on disk."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    received: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if received:
            signal.raise_signal(signal.SIGINT)

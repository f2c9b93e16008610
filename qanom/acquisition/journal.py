"""What is written before a job is sent and when it returns, so that none is lost or sent twice."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qanom import progress
from qanom.acquisition.experiment import Experiment
from qanom.acquisition.extras import Calibration, Extra, extra_of, facts_of
from qanom.acquisition.forms import cache_key, compact, form_for, histogram_is_slight
from qanom.acquisition.ledger import charge_facts, charge_of
from qanom.acquisition.pending import has_returned
from qanom.acquisition.prices import Bill
from qanom.acquisition.receipts import record_end
from qanom.acquisition.schedule import Order
from qanom.backends.charges import Charge
from qanom.calibration.lanes import lanes_of
from qanom.errors import JobCancelledError, JobFailedError, JobLostError, QanomError
from qanom.identity import digest, mix, new_id
from qanom.records import Cost, Job, Result, Shots, Template
from qanom.store import Document
from qanom.store.folder import now
from qanom.store.formats import PACKED_BITS, requiring, upgraded_intent
from qanom.store.segments import (
    Batch,
    SegmentHeader,
    batch_document,
    counts_variable,
    header_of,
    read_batch,
    segment_document,
)


@dataclass
class Flight:
    """A job between its intent and its result. It has a batch of rows, an extra, or both."""

    experiment: Experiment
    batch: Batch | None
    facts: dict[str, Any]
    handle: Any = None
    # Whether the handle has only some of the job's requests.
    partial: bool = False

    @classmethod
    def announced(cls, order: Order, batch: Batch | None, charge: Charge, rest: Bill) -> Flight:
        """A new job, entered in the ledger and, if its shots are scarce, stored as an intent."""
        experiment, extra = order.experiment, order.extra
        session, backend, job_id = experiment.session, experiment.backend, new_id()
        facts: dict[str, Any] = {"job_id": job_id, "sent": now(), "seeded": backend.reproducible}
        templates = [experiment.template] if batch is not None else []
        templates += [template for template, _ in extra.parts(experiment.template)] if extra else []
        facts |= {"compiled": [_stored_circuit(experiment, template) for template in templates]}
        facts |= {"snapshot": _stored_snapshot(experiment), "versions": backend.versions()}
        facts |= {"lanes": experiment.n_lanes, "details": backend.placement(experiment.template)}
        charge = session.ledger.reserve(job_id, charge, experiment.terms.budget, rest)
        facts |= charge_facts(charge) | (facts_of(extra) if extra else {})
        if batch is not None:
            intent = batch_document(batch, facts | {"readout": order.readout})
        else:
            assert extra is not None
            size = {"circuits": extra.cost.circuits, "requested_shots": extra.shots}
            intent = Document(facts | size)
        if backend.scarce:
            stored = session.store.put("pending", f"{experiment.key}-{job_id}", intent)
            try:
                session.ledger.enter(job_id, charge)
            except QanomError:  # a full disk, before anything was sent
                store = session.store
                for name in (stored, *store.names("records", f"sent-{job_id}-")):
                    store.finish(name)
                raise
        return cls(experiment, batch, intent.description)

    @classmethod
    def unfinished(cls, experiment: Experiment) -> Iterator[Flight]:
        """The jobs that were announced earlier, by any process, each with its handle if stored."""
        store = experiment.session.store
        experiment.catalog.refresh()
        for name in store.names("pending", f"{experiment.key}-"):
            intent = store.get(name)
            batch = (
                read_batch(upgraded_intent(intent, experiment.facts)) if "key" in intent else None
            )
            flight = cls(experiment, batch, intent.description)
            for stored in store.names("pending", f"handle-{flight.id}-"):
                facts = store.get(stored).description
                flight.handle, flight.partial = facts["handle"], facts.get("partial", False)
            if has_returned(experiment, intent):
                flight._close("finished")
                continue
            if experiment.backend.scarce:
                experiment.session.ledger.enter(flight.id, charge_of(flight.facts))
            yield flight

    @property
    def id(self) -> str:
        return self.facts["job_id"]

    @property
    def cost(self) -> Cost:
        return Cost(self.facts["circuits"], charge_of(self.facts).shots)

    @property
    def extra(self) -> Extra | None:
        return extra_of(self.facts)

    def job(self) -> Job:
        jobs = [] if self.batch is None else [self._job_of(self.batch)]
        first, *riders = jobs + (self.extra.jobs(self.experiment) if self.extra else [])
        return replace(
            first,
            id=self.id,
            riders=tuple(riders),
            placed=self.facts.get("details"),
            allowed_seconds=self.facts.get("allowed_seconds"),
        )

    def _job_of(self, batch: Batch) -> Job:
        experiment, plan, n_lanes = self.experiment, batch.plan, self.facts.get("lanes", 1)
        n_twirls = experiment.template.n_twirls
        return Job(
            template=experiment.template,
            points=experiment.feature_map.parameters(plan.points.angles),
            left=plan.left,
            right=plan.right,
            settings=batch.setting_values,
            seeds=mix(mix(int(experiment.key, 16), plan.keys)[:, None], plan.settings),
            shots=batch.shots,
            first_shot=batch.first_shot,
            twirls=plan.settings[None] % n_twirls if n_twirls > 1 else None,
            form=form_for(experiment, batch.shots),
            lanes=lanes_of(plan.keys, n_lanes) if n_lanes > 1 else None,
        )

    def accepted(self, handle: Any, partial: bool = False) -> None:
        self.handle, self.partial = handle, partial
        if self.experiment.backend.queues:
            facts = {"job_id": self.id, **charge_facts(charge_of(self.facts))}
            document = Document(facts | {"handle": handle, "partial": partial})
            self.experiment.session.store.put("pending", f"handle-{self.id}", document)

    def reopened(self) -> Job:
        """What is still to be sent. Until that is accepted, the job is one whose answer is out."""
        job = replace(self.job(), begun=self.handle)
        if self.handle is not None:
            self._finish("handle")
            self.handle, self.partial = None, False
        return job

    def give_up(self, state: str) -> None:
        """Its circuits are lacking again. Only a job that was "refused" is struck."""
        if self.batch is None and self.experiment.backend.queues:
            self._leave_unread()
        if state == "refused" and self.experiment.backend.scarce:
            self.experiment.session.ledger.strike(self.id)
        self._close(state)
        self.handle = None

    def _leave_unread(self) -> None:
        """Rows that wait for this calibration get a later one, and are not paid for again."""
        if isinstance(self.extra, Calibration):
            self.experiment.session.store.remember("unread", self.extra.key, lambda: Document({}))

    def _close(self, state: str) -> None:
        session, backend = self.experiment.session, self.experiment.backend
        if backend.scarce and state != "refused":
            record_end(session, self.id, charge_of(self.facts), state, self.handle)
        elif state != "refused":
            session.ledger.amend(self.id, charge_of(self.facts))
        for stem in ("handle", self.experiment.key) if backend.scarce else ():
            self._finish(stem)

    def _finish(self, stem: str) -> None:
        store = self.experiment.session.store
        for name in store.names("pending", f"{stem}-{self.id}-"):
            store.finish(name)

    def commit(self, result: Result) -> SegmentHeader | None:
        """Check the result and store it. If some circuits failed, the rest is stored first."""
        experiment, batch = self.experiment, self.batch
        returned, riders = (
            [result.shots, *result.riders],
            self.extra.jobs(experiment) if self.extra else [],
        )
        shapes = ([] if batch is None else [batch.plan.shape]) + [job.shape for job in riders]
        for shots, shape in zip(returned, shapes, strict=False):
            _check_shots(shots, shape, experiment.template.n_measured, bool(result.failure))
        # A service that returns more shots than were asked for may charge for them.
        factor = max(1.0, result.shots.counts.mean() / self.facts["requested_shots"])
        if factor > 1:
            self.facts = self.facts | charge_facts(charge_of(self.facts).times(factor))
        facts = self.facts | {
            "experiment": experiment.key,
            "backend": experiment.facts["backend"]["name"],
            "paid": experiment.backend.paid,
            "seeded": experiment.backend.reproducible,
            "time": now(),
            "ordered": result.ordered,
            "details": dict(result.details),
        }
        try:
            whole = self._store_extra(returned[batch is not None :], facts)
        except JobFailedError:  # the bits are in the wrong order
            self.give_up("failed")
            raise
        headers = [] if batch is None else self._store_rows(batch, result.shots, facts)
        whole = whole and bool(result.shots.counts.all())
        self._close("finished" if whole else "cancelled" if result.cancelled else "failed")
        if not whole:
            raise (JobCancelledError if result.cancelled else JobFailedError)(
                f"Some circuits of a job failed: {result.failure or 'no shots came back'}. The "
                "others are kept: run again to send those anew."
            )
        return headers[0] if headers else None

    def _store_extra(self, results: list[Any], facts: dict[str, Any]) -> bool:
        """Whether all of it came back."""
        if (extra := self.extra) is None:
            return True
        experiment = self.experiment
        if (variables := extra.variables(experiment, results) if results else None) is None:
            self._leave_unread()
            return False
        counts = [
            variables[name][1][0] for name in ("shots", "reference_shots") if name in variables
        ]
        cost = Cost(sum(map(len, counts)), int(sum(map(sum, counts))))
        own = {
            name: value for name, value in facts.items() if name not in ("first_shot", "readout")
        }
        record = Document(requiring(own | vars(cost), PACKED_BITS), variables)
        experiment.session.store.remember(extra.kind, extra.key, lambda: record)
        experiment.usage.new += cost
        return True

    def _store_rows(self, batch: Batch, shots: Shots, facts: dict[str, Any]) -> list[SegmentHeader]:
        experiment, headers = self.experiment, []
        for part, its_shots in _finished_parts(batch, shots):
            headers.append(_store_segment(experiment, part, its_shots, facts))
            experiment.usage.measured.add(headers[-1].name)
            progress.advance(part.plan.n_circuits)
            experiment.usage.new += Cost(part.plan.n_circuits, int(its_shots.counts.sum()))
        return headers


def _finished_parts(batch: Batch, shots: Shots) -> Iterator[tuple[Batch, Shots]]:
    """Rectangles of the circuits that have shots. Nearly always that is the whole batch."""
    if shots.counts.all():
        yield batch, shots
        return
    patterns, pattern_of_item = np.unique(shots.counts > 0, axis=0, return_inverse=True)
    for number, finished in enumerate(patterns):
        if finished.any():
            items = np.flatnonzero(pattern_of_item.ravel() == number)
            plan = batch.plan.subset(items, batch.plan.settings[finished], batch.shots)
            part = replace(batch, plan=plan, setting_values=batch.setting_values[finished])
            yield part, shots.take(items, finished)


def _stored_snapshot(experiment: Experiment) -> str | None:
    """Stored before the job, so that a full disk cannot come between shots and their file."""
    if not (snapshot := experiment.backend.snapshot()):
        return None
    key = digest(snapshot)
    experiment.session.store.remember("snapshot", key, lambda: Document(snapshot))
    return key


def _stored_circuit(experiment: Experiment, template: Template) -> str | None:
    """The key of the record that has the circuit as it is sent."""
    store = experiment.session.store
    if not (store.persistent and (compiled := experiment.backend.compiled(template))):
        return None
    store.remember("compiled", compiled["key"], lambda: Document(compiled))
    return compiled["key"]


def _store_segment(
    experiment: Experiment, batch: Batch, shots: Shots, facts: dict[str, Any]
) -> SegmentHeader:
    session, protocol, plan = experiment.session, experiment.protocol, batch.plan
    counts = compact(shots, experiment, bool(facts["readout"]))
    raw = experiment.terms.keep == "bitstrings" and session.store.persistent
    document = segment_document(batch, shots if raw else counts, facts)
    if counts.form == "histogram" and histogram_is_slight(shots.n_qubits, batch.shots):
        document.variables.update(counts_variable(counts))
    document.variables.update(protocol.describe_settings(batch.setting_values))
    if facts.get("lanes", 1) > 1:
        lanes = lanes_of(plan.keys, facts["lanes"])
        document.variables["lane"] = (("item",), lanes.astype(np.uint16))
    number = f"{len(experiment.catalog.headers):06}"
    if session.passing:  # named by content, so that drawing it again does not count it again
        number = digest([batch.first_shot, batch.shots], plan.keys, plan.settings)
    name = session.store.put("segments", f"{experiment.key}-{number}", document)
    experiment.catalog.add(header := header_of(name, document))
    session.cached(cache_key(experiment, name), lambda: counts)
    return header


def _check_shots(shots: Shots, shape: tuple[int, int], n_bits: int, in_part: bool) -> None:
    data = shots.packed if shots.form == "outcomes" else shots.data
    sound = data.shape[:2] == shots.counts.shape == shape
    if sound and shots.form == "outcomes":
        sound = shots.counts.max() <= data.shape[2]
    if not sound or shots.counts.min() < (0 if in_part else 1):
        raise JobLostError(
            f"The backend was asked for {shape[0]} x {shape[1]} circuits and returned "
            f"shots of shape {data.shape[:3]}, or none for some. They were not stored."
        )
    if shots.n_qubits != n_bits:
        raise JobLostError(
            f"The backend's shots have {shots.n_qubits} bits, not {n_bits}. They were not stored."
        )

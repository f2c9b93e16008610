"""The jobs that a store lists as sent and not yet returned."""

from __future__ import annotations

import time
from datetime import UTC, datetime
from typing import Any

from qanom.lab.experiment import Experiment
from qanom.lab.extras import Calibration, extra_of
from qanom.lab.session import Calibrated
from qanom.store import Document
from qanom.store.catalog import Catalog
from qanom.store.formats import sent_at
from qanom.store.segments import header_of


def has_returned(experiment: Experiment, intent: Document) -> bool:
    """A crash can leave a job both stored and pending."""
    facts = intent.description
    if "key" in intent or (extra := extra_of(facts)) is None:
        return facts["job_id"] in experiment.catalog.job_ids
    return experiment.store.has_record(extra.kind, extra.key)


def has_same_qubits(experiment: Experiment, job: dict[str, Any]) -> bool:
    """Whether the backend would still place the job where it was placed."""
    return job.get("details") == experiment.backend.placement(experiment.template)


class Pending:
    """One experiment's jobs that can still come back: their circuits, and their extras."""

    def __init__(self, experiment: Experiment) -> None:
        store, backend = experiment.store, experiment.session.backend
        self.catalog = Catalog(store, experiment.key)
        # Each gives the job's id by the key of what it measures.
        self.calibrations: dict[str, str] = {}
        self.checks: dict[str, str] = {}
        if backend is None or not backend.queues:
            return
        experiment.catalog.refresh()
        for name in store.names("pending", f"{experiment.key}-"):
            if has_returned(experiment, intent := store.get(name)):
                continue
            if "key" in intent:
                self.catalog.add(header_of(name, intent))
            if extra := extra_of(intent.description):
                jobs = self.calibrations if isinstance(extra, Calibration) else self.checks
                jobs[extra.key] = intent.description["job_id"]
                if isinstance(extra, Calibration) and "key" not in intent:
                    _adopt(experiment, extra.key, intent.description)


def _adopt(experiment: Experiment, key: str, job: dict[str, Any]) -> None:
    """A calibration that an interrupted command sent also serves the rows that are still to go."""
    store, latest = experiment.store, experiment.session.calibrations
    if not ((sent := sent_at(job)) and has_same_qubits(experiment, job)):
        return
    handles = map(store.get, store.names("pending", f"handle-{job['job_id']}-"))
    in_part = any(handle.description.get("partial") for handle in handles)
    age = datetime.now(UTC) - datetime.fromisoformat(sent)
    begun = time.monotonic() - (0 if in_part else age.total_seconds())
    known = latest.get(experiment.key)
    if known is None or (known.key != key and known.begun < begun):
        latest[experiment.key] = Calibrated(key, begun)

"""The jobs that a store lists as sent and not yet returned."""

from __future__ import annotations

from qanom.lab.experiment import Experiment
from qanom.lab.extras import Calibration, extra_of
from qanom.store import Document
from qanom.store.catalog import Catalog
from qanom.store.segments import header_of


def has_returned(experiment: Experiment, intent: Document) -> bool:
    """A crash can leave a job both stored and pending."""
    facts = intent.description
    if "key" in intent or (extra := extra_of(facts)) is None:
        return facts["job_id"] in experiment.catalog.job_ids
    return experiment.store.has_record(extra.kind, extra.key)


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

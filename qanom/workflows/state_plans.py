"""`qanom plan` on a folder of circuits. Its figures are those of a table's plan."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from typing import Any

from qanom.errors import QanomError
from qanom.runs.opening import Run
from qanom.runs.status import Holdings
from qanom.states.pairs import PAIRED
from qanom.store import MemoryStore
from qanom.workflows import preparing
from qanom.workflows.planning import _figures, _timing
from qanom.workflows.state_subject import StateSubject

log = logging.getLogger("qanom")


def plan_circuits(given: Mapping[str, Any], run: Run | None) -> dict[str, Any]:
    started = time.perf_counter()
    subject = StateSubject.to_measure(run, given)
    if subject.settings.train_rows is None and subject.spec.acquisition.protocol not in PAIRED:
        # Each state costs the same, whether it trains or not.
        subject = StateSubject.to_measure(run, {**given, "train_rows": ":"})
    spec = (subject := subject.checked()).spec
    backend = preparing.backend_for(spec, run, given)
    # The whole job is planned as for an empty folder, and then what this one still lacks.
    whole = subject.rounds(backend, MemoryStore(run.store if run else None))
    rest = subject.rounds(backend, run.store) if run else whole
    try:
        with preparing.naming_the_backend(spec):
            rest.check()
    except QanomError as refusal:
        log.info("The run would be refused. %s", refusal)
    tariff, bill = whole.kernel.lab.budget.tariff, whole.schedule.bill
    priced = tariff.has_prices and backend is not None
    return {
        "detector": spec.analysis.detector,
        "backend": spec.acquisition.backend,
        **dict(zip(("training_rows", "scored_rows"), subject.facts()["shape"], strict=True)),
        "qubits": spec.acquisition.qubits,
        **_figures(spec, whole, whole.cost, bill),
        "jobs": whole.schedule.n_jobs if backend else None,
        "stored_shots": Holdings.of(run.store).cost.shots if run else None,
        "shots_to_send": rest.schedule.bill.shots if run else None,
        "cost_to_send": tariff.cost(rest.schedule.bill) if run and priced else None,
        **(_timing(bill, tariff) if backend else {}),
        "new_circuits": 0,
        "seconds": time.perf_counter() - started,
    }

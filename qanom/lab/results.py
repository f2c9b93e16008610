"""Checks the shots that a job has returned, and stores them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qanom.core import progress
from qanom.core.identity import digest
from qanom.devices.calibration.lanes import lanes_of
from qanom.errors import JobLostError
from qanom.lab.experiment import Experiment
from qanom.lab.extras import Extra, device_shots
from qanom.lab.forms import cache_key, compact, histogram_is_slight
from qanom.records import Cost, Shots
from qanom.store import Document
from qanom.store.formats import PACKED_BITS, requiring
from qanom.store.segments import Batch, SegmentHeader, counts_variable, header_of, segment_document


def check_shots(shots: Shots, shape: tuple[int, int], n_bits: int, in_part: bool) -> None:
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


def store_extra(
    experiment: Experiment, extra: Extra, results: Sequence[Any], facts: dict[str, Any]
) -> bool:
    """Whether all of it came back. If not, nothing is stored."""
    if (variables := extra.variables(experiment, results) if results else None) is None:
        return False
    shots = device_shots(Document({}, variables))
    cost = Cost(len(shots), int(shots.sum()))
    own = {name: value for name, value in facts.items() if name not in ("first_shot", "readout")}
    record = Document(requiring(own | vars(cost), PACKED_BITS), variables)
    experiment.store.remember(extra.kind, extra.key, lambda: record)
    experiment.usage.new += cost
    return True


def store_rows(
    experiment: Experiment, batch: Batch, shots: Shots, facts: dict[str, Any]
) -> list[SegmentHeader]:
    headers = []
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

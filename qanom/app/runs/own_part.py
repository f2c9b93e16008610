"""What a run holds of its own table, without all that was stored for rows scored later.

Nothing marks a later row, least of all one scored from Python. So the run's own points are
computed from its table and its frozen encodings, and what concerns any other point is left out.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qanom.app.runs.later import ENDING, added_rows
from qanom.app.runs.opening import Run
from qanom.app.settings.combining import combined
from qanom.app.settings.parts import build_detector
from qanom.core.identity import digest, mix, point_keys
from qanom.core.spec import Spec
from qanom.detectors.blocks import row_blocks
from qanom.detectors.preprocessing import Encoding, ViewEncoding
from qanom.errors import QanomError
from qanom.lab.ledger import StoredLedger, charge_facts, charge_of
from qanom.store import Document
from qanom.store.archive import ArchiveDraft

# The record that a job's description names by each of these keys.
_SERVING = ("readout", "snapshot", "experiment")


def leave_out_later_rows(
    draft: ArchiveDraft, specs: Sequence[Spec], of_circuits: Sequence[np.ndarray]
) -> None:
    """`specs` are all the settings that its rows were fitted with. Circuits come as point keys."""
    run = Run(draft)
    draft.leave_out(_fitted_on_other_rows(run, specs))
    own = np.unique(np.concatenate([np.empty(0, np.uint64), *_own_points(run), *of_circuits]))
    for name in draft.names("records", "values-"):
        if not np.isin(draft.get(name)["key"], own).all():
            draft.leave_out([name])
    draft.leave_out([*draft.names("records", "fresh-"), *draft.names("records", f"{ENDING}-")])
    _keep_own_fits(draft, run, own)
    most_shots = max((spec.acquisition.shots or math.inf for spec in specs), default=0)
    _leave_out_later_jobs(draft, run, np.union1d(own, _keep_own_batches(draft, own)), most_shots)


def _keep_own_fits(draft: ArchiveDraft, run: Run, own: np.ndarray) -> None:
    """Of the records that say which rows were measured along with the training rows."""
    scored = [run.split.test.features, run.split.test.features[:0]] if run.split else []
    digests = [digest([], rows) for rows in scored]
    for name in draft.names("records", "together-"):
        record = draft.get(name)
        if "point_key" in record and (is_own := np.isin(record["point_key"], own)).any():
            draft.change(name, _taken(record, "point", is_own))
        elif name.split("-")[2] not in digests:
            draft.leave_out([name])


def _keep_own_batches(draft: ArchiveDraft, own: np.ndarray) -> np.ndarray:
    """Those that first measured some of the run's rows. It gives the points of their references."""
    points = [own[:0]]
    for name in draft.names("records", "references-"):
        batch = draft.get(name)
        is_own = np.isin(batch["point_key"], own)
        anew = batch["remeasured"] if "remeasured" in batch else batch.description["fresh"]
        if not (is_own & np.logical_not(anew)).any():
            draft.leave_out([name, *draft.names("records", f"drift-{digest(name)}-")])
            continue
        sides = [point_keys(batch[side]) for side in ("first", "met") if side in batch]
        among_own = np.asarray(np.isin(sides, own).all(axis=0))
        draft.change(name, _taken(_taken(batch, "point", is_own), "reference", among_own))
        points.append(point_keys(batch["again"], batch.get("repetition")))
    return np.concatenate(points)


def _fitted_on_other_rows(run: Run, specs: Sequence[Spec]) -> set[str]:
    """The records of fits that are not the run's, which tell of the rows that they were made on."""
    encodings, watched = set(run.store.names("records", "encoding-")), ArchiveDraft(run.store)
    if run.split is not None:
        if len(encodings) < 2:
            return set()
        try:
            for spec in specs:
                detector = build_detector(combined(spec, {}), None, watched)
                detector.plan(run.split.train.features, times=run.split.train.times)
        except QanomError:  # only code that the run names could tell
            return set()
    if encodings <= watched.read:
        return set()
    fitted = (run.store.names("records", kind) for kind in ("choice-", "weights-"))
    return encodings.union(*fitted) - watched.read


def _own_points(run: Run) -> Iterator[np.ndarray]:
    """The keys of the table's and the updates' rows in every view, and of any centroids."""
    if run.split is None:
        return
    rows = np.vstack([run.split.train.features, run.split.test.features, *added_rows(run.store)])
    for record in run.store.records("encoding"):
        kind = ViewEncoding if record.description["method"] == "views" else Encoding
        encoding = kind.of(record.variables)
        for conditioned in map(encoding.condition, row_blocks(rows, rows.shape[1])):
            for view in range(encoding.n_views):
                yield point_keys(encoding.angles(conditioned, view))
    for record in run.store.records("choice"):
        if "centroid" in record and len(record["centroid"]):
            yield point_keys(record["centroid"])


def _own_items(
    draft: ArchiveDraft, run: Run, own: np.ndarray, most_shots: float
) -> Iterator[tuple[str, dict[str, Any], np.ndarray]]:
    """Each segment and pending job of rows, with its description and the items that may stay."""
    experiments = {facts["key"]: facts for facts in run.experiments}
    begun = [np.empty(0, np.uint64)]
    for name in (*draft.names("segments"), *draft.names("pending")):
        job = draft.get(name, ("key", "point_key", "left", "right"))
        if "key" not in job:
            continue
        facts: dict[str, Any] = dict(job.description)
        facts |= {"experiment": name.partition("/")[2].partition("-")[0]}
        experiment = experiments.get(facts["experiment"], {})
        sides = [job["point_key"][job[side]] for side in ("left", "right") if side in job]
        is_own = np.asarray(np.isin(sides, own).all(axis=0))
        # A map is trained on the run's rows, with its weights among the angles.
        is_own |= bool(run.split) and experiment.get("feature_map", {}).get("name") == "open"
        keys = mix(int(facts["experiment"], 16), job["key"])
        twirls = [v.get("twirls", 1) for v in experiment.get("variants", ()) if "dealt" not in v]
        if not facts["first_shot"]:
            begun.append(keys[is_own])
        elif facts["first_shot"] * math.prod(twirls) >= most_shots:
            is_own &= ~np.isin(keys, np.concatenate(begun))  # later scoring has measured them again
        yield name, facts, is_own


def _leave_out_later_jobs(
    draft: ArchiveDraft, run: Run, own: np.ndarray, most_shots: float
) -> None:
    kept, gone = [], []
    for name, facts, is_own in _own_items(draft, run, own, most_shots):
        is_pending = name.startswith("pending/")
        if is_own.all():
            kept.append(facts)
            continue
        if is_own.any() and not is_pending:
            draft.change(name, _some_items(draft.get(name), is_own))
            kept.append(facts)
        elif is_own.any() and run.finished_spec != run.spec:
            raise QanomError(
                "A job under way holds both rows of the run and rows that were scored later. "
                "Collect it first, or add --with-scored."
            )
        else:
            _leave_out_measurement(draft, name)
            gone.append(facts)
        _forget_job(draft, facts["job_id"])
    for kind in _SERVING:
        for key in {job.get(kind) for job in gone} - {job.get(kind) for job in kept}:
            for name in draft.names("records", f"{kind}-{key}-"):
                _leave_out_measurement(draft, name)


def _leave_out_measurement(draft: ArchiveDraft, name: str) -> None:
    """What was paid still counts, though an early run's job counted only by this file."""
    facts = draft.get(name, ()).description
    may_be_charged = name.startswith("pending/") or facts.get("paid")
    if may_be_charged and not draft.names("records", f"sent-{facts['job_id']}-"):
        StoredLedger(draft).enter(facts["job_id"], charge_of(facts))
    draft.leave_out([name])


def _forget_job(draft: ArchiveDraft, job_id: str) -> None:
    """Its handle, which would fetch it again, and its counts as a person brought them."""
    draft.leave_out(draft.names("pending", f"handle-{job_id}-"))
    for name in draft.names("records", f"ended-{job_id}-"):
        facts = draft.get(name).description
        draft.change(name, Document({k: v for k, v in facts.items() if k != "handle"}))
    for name in draft.names("records", "counts-"):
        counts = draft.get(name)
        if others := {n: v for n, v in counts.variables.items() if n != f"job_{job_id}"}:
            draft.change(name, replace(counts, variables=others))
        else:
            draft.leave_out([name])


def _some_items(segment: Document, chosen: np.ndarray) -> Document:
    """It keeps the bill of the whole job."""
    part = _taken(segment, "item", chosen)
    sides = [side for side in ("left", "right") if side in part]
    points = np.unique([part[side] for side in sides])
    part = _taken(part, "point", points)
    for side in sides:
        part.variables[side] = ("item",), np.searchsorted(points, part[side]).astype(np.uint32)
    totals = {"circuits": part["shots"].size, "shots": int(part["shots"].sum())}
    billed = charge_facts(charge_of(segment.description))
    return replace(part, description=billed | segment.description | totals)


def _taken(document: Document, dimension: str, chosen: np.ndarray) -> Document:
    variables = {
        name: (dimensions, array[chosen] if dimensions[:1] == (dimension,) else array)
        for name, (dimensions, array) in document.variables.items()
    }
    return replace(document, variables=variables)

"""A segment: the shots of one job, with all that is needed to read them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qanom.measurements import Counts, Measurements
from qanom.records import Form, Plan, Points, Shots
from qanom.store.base import Store
from qanom.store.documents import Document
from qanom.store.formats import PACKED_BITS, REPETITIONS, packed_bits, requiring, sent_at

LAST_DIMENSION = {"outcomes": "shot", "histogram": "outcome", "tally": "flag"}


@dataclass(frozen=True)
class Batch:
    """The circuits of one job, and which of their shots it takes."""

    plan: Plan
    setting_values: np.ndarray
    first_shot: int

    @property
    def shots(self) -> int:
        return int(self.plan.shots)


@dataclass(frozen=True)
class SegmentHeader:
    """Which circuits a segment or a pending job has, without their shots."""

    name: str
    keys: np.ndarray
    settings: np.ndarray
    setting_values: np.ndarray
    description: dict[str, Any]

    @property
    def first_shot(self) -> int:
        return self.description["first_shot"]

    @property
    def requested_shots(self) -> int:
        return self.description["requested_shots"]

    @property
    def sent(self) -> str:
        return sent_at(self.description)


def batch_document(batch: Batch, description: dict[str, Any]) -> Document:
    plan = batch.plan
    variables: dict[str, tuple[tuple[str, ...], np.ndarray]] = {
        "key": (("item",), plan.keys),
        "left": (("item",), plan.left.astype(np.uint32)),
        "point_key": (("point",), plan.points.keys),
        "angles": (("point", "feature"), plan.points.angles),
        "setting": (("setting",), plan.settings.astype(np.uint32)),
    }
    if plan.points.repetitions.any():
        variables["repetition"] = (("point",), plan.points.repetitions)
        description = requiring(description, REPETITIONS)
    if plan.right is not None:
        variables["right"] = (("item",), plan.right.astype(np.uint32))
    if batch.setting_values.size:
        variables["setting_values"] = (("setting", "symbol"), batch.setting_values)
    numbers = {"first_shot": batch.first_shot, "requested_shots": batch.shots}
    return Document(description | numbers | {"circuits": plan.n_circuits}, variables)


def segment_document(batch: Batch, shots: Shots, description: dict[str, Any]) -> Document:
    totals = {"form": shots.form, "shots": int(shots.counts.sum())}
    document = batch_document(batch, description | totals)
    narrow = np.min_scalar_type(int(shots.counts.max()))
    document.variables["shots"] = (("item", "setting"), shots.counts.astype(narrow))
    if shots.form != "outcomes":
        document.variables.update(counts_variable(shots))
        return document
    document.variables["packed"] = ("item", "setting", "shot", "byte"), shots.packed
    return replace(document, description=requiring(document.description, PACKED_BITS))


def counts_variable(shots: Counts) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
    data = shots.data.astype(np.min_scalar_type(int(shots.counts.max())), copy=False)
    return {shots.form: (("item", "setting", LAST_DIMENSION[shots.form]), data)}


def _setting_values(document: Document) -> np.ndarray:
    stored = "setting_values" in document
    return document["setting_values"] if stored else np.empty((len(document["setting"]), 0))


def read_batch(document: Document) -> Batch:
    keys = document["point_key"]
    repetitions = document["repetition"] if "repetition" in document else np.zeros(len(keys), int)
    plan = Plan(
        Points(document["angles"], keys, repetitions),
        document["left"].astype(int),
        document["right"].astype(int) if "right" in document else None,
        document["setting"].astype(int),
        document.description["requested_shots"],
    )
    return Batch(plan, _setting_values(document), document.description["first_shot"])


def header_of(name: str, document: Document) -> SegmentHeader:
    settings = document["setting"].astype(int)
    values = _setting_values(document)
    return SegmentHeader(name, document["key"], settings, values, document.description)


def read_header(store: Store, name: str) -> SegmentHeader:
    return header_of(name, store.get(name, ("key", "setting", "setting_values")))


def read_shots(store: Store, name: str, form: Form, n_bits: int, counted: bool = False) -> Shots:
    """With `counted`, a histogram that is stored beside the shots takes their place."""
    if counted and "histogram" in (document := store.get(name, ("histogram", "shots"))):
        form = "histogram"
    else:
        document = store.get(name, (form, "packed", "shots"))
    counts = document["shots"].astype(np.int64)
    if form != "outcomes":
        return Counts(form, document[form], counts, n_bits)
    return Measurements(packed_bits(document, n_bits), n_bits, counts)

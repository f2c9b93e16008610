"""A run keeps its rows, so that it needs no other file."""

from __future__ import annotations

import re
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from qanom.app.datasets import Split
from qanom.core.identity import digest
from qanom.store import Document
from qanom.tables import Cycle, LogEncoding, Schema, Table, Windows

_LOG_PARTS: dict[str, Any] = {"windows": Windows, "cycle": Cycle}
_OF_LOGS = "--time|--window"


def features_digest(split: Split) -> str:
    return digest("features", split.train.features, split.test.features)


def split_document(split: Split) -> Document:
    """Of the columns that are not features, only those that scores.csv shows are kept."""
    train, test = split.train, split.test
    carried = test.carried.astype(object).where(test.carried.notna(), None)
    description: dict[str, Any] = {
        "schema": _facts(train.schema),
        "carried": carried.to_dict("list"),
        "notes": split.notes,
        "independent": train.times is None,
    }
    if train.schema.categories:
        description["categories"] = test.categories.to_dict("list")
    variables: dict[str, tuple[tuple[str, ...], np.ndarray]] = {
        "train_row": (("train_row",), train.rows),
        "train": (("train_row", "column"), train.features),
        "test_row": (("test_row",), test.rows),
        "test": (("test_row", "column"), test.features),
    }
    if test.labels is not None:
        variables["label"] = (("test_row",), test.labels)
    for part, table in (("train", train), ("test", test)):
        if table.times is not None and not table.predates_clocks:
            variables[f"{part}_time"] = ((f"{part}_row",), table.times)
        if table.filled is not None:
            variables[f"{part}_filled"] = ((f"{part}_row", "name"), table.filled.astype(np.int8))
        if table.readings is not None:
            variables[f"{part}_reading"] = ((f"{part}_row", "reading"), table.readings)
    if split.log is not None:
        description["gap"] = split.log.gap
        for part in _LOG_PARTS:
            for name, array in (vars(own) if (own := getattr(split.log, part)) else {}).items():
                dimensions = tuple(f"{part}_{name}_{axis}" for axis in range(array.ndim))
                variables[f"{part}_{name}"] = dimensions, array
    return _document(description, variables)


def without_carried(record: Document) -> Document:
    """The features, the labels and the order in time. Notes go too, as they may quote any cell."""
    facts = {name: value for name, value in record.description.items() if name != "digest"}
    notes = ["The run was exported without its carried columns and its notes on the table."]
    variables = dict(record.variables)
    # Windows and periods were made of the times, and later tables go on from them.
    if "train_time" in variables and "gap" not in facts:
        variables.pop("test_time", None)
        dimensions, times = variables["train_time"]
        variables["train_time"] = dimensions, np.unique(times, return_inverse=True)[1].astype(float)
    return _document(facts | {"carried": {}, "notes": notes}, variables)


def _document(description: dict[str, Any], variables: Any) -> Document:
    """The digest names a study's folders, so what 0.2 did not say of independent rows stays out."""
    named = {name: value for name, value in description.items() if name != "independent"}
    named["notes"] = [note for note in description["notes"] if not re.search(_OF_LOGS, note)]
    content = digest(named, *(array for _, array in variables.values()))
    return Document(description | {"digest": content}, variables)


def _facts(schema: Schema) -> dict[str, Any]:
    """In the shortest form. The digest names a study's folders, which must outlive new fields."""
    facts, values = asdict(schema), schema.anomaly_value
    facts["anomaly_value"] = values if len(values) > 1 else next(iter(values), None)
    return {k: v for k, v in facts.items() if v or k not in ("normal_value", "categories", "time")}


def split_from(record: Document) -> Split:
    facts = record.description
    schema, notes = Schema(**facts["schema"]), tuple(facts["notes"])

    def table(part: str, labels: np.ndarray | None, carried: dict[str, list[str]]) -> Table:
        frame = pd.DataFrame(carried, index=pd.RangeIndex(len(record[part])), dtype=object)
        rows, filled = record[f"{part}_row"], record.get(f"{part}_filled")
        times = record.get(f"{part}_time") if facts.get("independent") or schema.time else rows
        filled = None if filled is None else filled.astype(bool)
        table = Table(record[part], labels, rows, frame, schema, notes, times=times, filled=filled)
        return replace(table, readings=record.get(f"{part}_reading"))

    test = table("test", record.get("label"), facts["carried"])
    categories = pd.DataFrame(facts.get("categories", {}), dtype=object)
    return Split(
        table("train", None, {}), replace(test, categories=categories), notes, _log(record)
    )


def _log(record: Document) -> LogEncoding | None:
    if "gap" not in record.description:
        return None
    parts = {}
    for part, kind in _LOG_PARTS.items():
        arrays = [record.get(f"{part}_{field.name}") for field in fields(kind)]
        parts[part] = None if arrays[0] is None else kind(*arrays)
    return LogEncoding(record.description["gap"], **parts)


def as_before_clocks(split: Split, stored: Split) -> Split:
    """A table that was read with no clock, as qanom 0.2 stored it: see `Table.predates_clocks`."""
    train, test = (replace(table, times=table.rows) for table in (split.train, split.test))
    train, test = (replace(table.following(train), filled=None) for table in (train, test))
    return Split(train, test, stored.notes)

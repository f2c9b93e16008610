"""A run keeps its rows, so that it needs no other file."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from qanom.datasets import Split
from qanom.identity import digest
from qanom.store import Document
from qanom.tables import Schema, Table


def features_digest(split: Split) -> str:
    return digest("features", split.train.features, split.test.features)


def split_document(split: Split) -> Document:
    """Of the columns that are not features, only those that scores.csv shows are kept."""
    train, test = split.train, split.test
    carried = test.carried.astype(object).where(test.carried.notna(), None)
    description: dict[str, Any] = {
        "schema": asdict(train.schema),
        "carried": carried.to_dict("list"),
        "notes": split.notes,
    }
    variables: dict[str, tuple[tuple[str, ...], np.ndarray]] = {
        "train_row": (("train_row",), train.rows),
        "train": (("train_row", "column"), train.features),
        "test_row": (("test_row",), test.rows),
        "test": (("test_row", "column"), test.features),
    }
    if test.labels is not None:
        variables["label"] = (("test_row",), test.labels)
    content = digest(description, *(array for _, array in variables.values()))
    return Document(description | {"digest": content}, variables)


def split_from(record: Document) -> Split:
    facts = record.description
    schema, notes = Schema(**facts["schema"]), tuple(facts["notes"])

    def table(part: str, labels: np.ndarray | None, carried: dict[str, list[str]]) -> Table:
        frame = pd.DataFrame(carried, index=pd.RangeIndex(len(record[part])), dtype=object)
        return Table(record[part], labels, record[f"{part}_row"], frame, schema, notes)

    labels = record.variables.get("label", (None, None))[1]
    return Split(table("train", None, {}), table("test", labels, facts["carried"]), notes)

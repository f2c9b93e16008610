"""Randomized-measurement shots that were taken elsewhere, and their place in a run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray

from qanom.identity import digest
from qanom.records import UNITARY_DIMENSIONS, Shots
from qanom.store import Document, Store


@dataclass(frozen=True)
class ForeignShots:
    """Outcomes (point, setting, shot) in qanom's bit order, all under the same settings."""

    shots: Shots
    n_qubits: int
    unitaries: np.ndarray | None
    points: list[str]
    source: str

    @property
    def key(self) -> str:
        return digest(self.n_qubits, self.shots.data, self.shots.counts)

    def document(self) -> Document:
        counts = self.shots.counts
        facts = {"source": self.source, "points": self.points, "n_qubits": self.n_qubits}
        variables: dict[str, tuple[tuple[str, ...], np.ndarray]] = {
            "outcomes": (("item", "setting", "shot"), self.shots.data),
            "shots": (("item", "setting"), counts),
        }
        if self.unitaries is not None:
            variables["unitary_real"] = UNITARY_DIMENSIONS, self.unitaries.real
            variables["unitary_imag"] = UNITARY_DIMENSIONS, self.unitaries.imag
        return Document(facts | {"circuits": counts.size, "shots": int(counts.sum())}, variables)

    @classmethod
    def from_document(cls, record: Document) -> ForeignShots:
        facts, known = record.description, "unitary_real" in record
        unitaries = record["unitary_real"] + 1j * record["unitary_imag"] if known else None
        shots = Shots("outcomes", record["outcomes"], record["shots"])
        return cls(shots, facts["n_qubits"], unitaries, facts["points"], facts["source"])

    def as_dataset(self) -> xarray.Dataset:
        dataset = xarray.Dataset(
            {
                "outcomes": (("item", "setting", "shot"), self.shots.data),
                "shots": (("item", "setting"), self.shots.counts),
            },
            {"item": self.points},
            {"bit_order": "big"},
        )
        return (
            dataset
            if self.unitaries is None
            else dataset.assign(unitaries=(UNITARY_DIMENSIONS, self.unitaries))
        )


def stored_parts(store: Store) -> list[ForeignShots]:
    return [ForeignShots.from_document(record) for record in store.records("imported")]


def stored_shots(store: Store) -> ForeignShots:
    return joined(stored_parts(store))


def joined(parts: Sequence[ForeignShots]) -> ForeignShots:
    """Their points, one after another. Importing made sure that they share their settings."""
    most = max(part.shots.data.shape[2] for part in parts)
    data = [
        np.pad(p.shots.data, ((0, 0), (0, 0), (0, most - p.shots.data.shape[2]))) for p in parts
    ]
    shots = Shots("outcomes", np.vstack(data), np.vstack([part.shots.counts for part in parts]))
    unitaries = next((part.unitaries for part in parts if part.unitaries is not None), None)
    prefix = len(parts) > 1
    points = [f"{p.source}:{name}" if prefix else name for p in parts for name in p.points]
    return ForeignShots(shots, parts[0].n_qubits, unitaries, points, parts[0].source)

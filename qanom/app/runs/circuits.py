"""A folder of circuits, one state a file, as it is read and as a run keeps it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qanom.errors import QanomError
from qanom.states.preparations import Preparation, Preparations
from qanom.states.shapes import StoredShape
from qanom.store import Document

_SUFFIXES = (".qasm", ".qasm2", ".qasm3", ".json")


def holds_circuits(path: Path) -> bool:
    """A folder of Parquet files is a table, whatever else it holds."""
    return path.is_dir() and bool(_files_in(path)) and not any(path.rglob("*.parquet"))


@dataclass(frozen=True)
class CircuitFiles:
    """`ImportedShots` has the same `points`, `sources`, `positions` and `table`."""

    points: list[str]
    texts: list[str]
    # What a run's record says of each, which finds its shots without Cirq.
    described: Sequence[Mapping[str, Any]] | None = None

    positions = None

    @classmethod
    def read(cls, path: Path) -> CircuitFiles:
        """A folder, in order of name, or one file."""
        if not (files := [path] if path.is_file() else _files_in(path)):
            raise QanomError(f"There are no circuits at {path}: files that end in .qasm or .json.")
        texts = [file.read_text("utf-8-sig", errors="replace") for file in files]
        return cls([file.name for file in files], texts)

    @classmethod
    def of(cls, record: Document) -> CircuitFiles:
        return cls(*(record.description[name] for name in ("files", "texts", "states")))

    @property
    def sources(self) -> list[str]:
        return self.points

    def table(self) -> pd.DataFrame:
        """Names that differ only in a decimal number, as g0.25.qasm does, give a parameter."""
        frame = pd.DataFrame({"source": self.points})
        for number in (r"(\d+\.\d+)", r"(-?\d+\.\d+)"):
            parts = [re.split(number, name) for name in self.points]
            if len(parts[0]) == 3 and len({tuple(each[::2]) for each in parts}) == 1:
                return frame.assign(parameter=[float(each[1]) for each in parts])
        return frame

    @cached_property
    def circuits(self) -> Preparations:
        listed, faults = [], {}
        for name, text in zip(self.points, self.texts, strict=True):
            try:
                is_json = name.lower().endswith(".json")
                listed.append(Preparation.of(_from_json(text, name) if is_json else text, name))
            except QanomError as error:
                faults[name] = str(error)
        if faults:
            first, *others = faults
            more = f"\n{len(others):,} more files have faults: {', '.join(others[:10])}."
            raise QanomError(faults[first] + more * bool(others))
        return Preparations(listed)

    def states(self, to_measure: bool) -> Preparations:
        if to_measure or self.described is None:
            return self.circuits
        return Preparations(list(map(_restored, self.points, self.described)))

    def document(self, protocol: str) -> Document:
        # In a swap test, a circuit that meets a state without a shape goes by its amplitudes too.
        mixed = protocol == "swap" and not all(state.shape for state in self.circuits)
        states = [
            {
                "n_qubits": state.width,
                "shape": state.shape and state.shape.key,
                "angles": np.array(state.angles).tolist(),
                "hash": state.hash if mixed or not state.shape else None,
            }
            for state in self.circuits
        ]
        return Document({"files": self.points, "texts": self.texts, "states": states})


def _files_in(folder: Path) -> list[Path]:
    """Numbers in the names count as numbers, so s2 comes before s10."""

    def order(file: Path) -> tuple[list[Any], str]:
        parts = re.split(r"(\d+(?:\.\d+)?)", file.stem)
        return [float(part) if at % 2 else part for at, part in enumerate(parts)], file.name

    files = (file for file in folder.glob("[!.]*") if file.suffix.lower() in _SUFFIXES)
    return sorted(filter(Path.is_file, files), key=order)


def _from_json(text: str, name: str) -> Any:
    """Without its final measurements, as a QASM file is read."""
    import cirq

    try:
        circuit = cirq.read_json(json_text=text)
    except Exception as error:  # each class checks its own arguments
        raise QanomError(f"{name} cannot be read as Cirq's JSON: {error}") from None
    if not isinstance(circuit, cirq.AbstractCircuit):
        raise QanomError(f"{name} holds no circuit. Write one with cirq.to_json, or move it away.")
    if not circuit.are_all_measurements_terminal():
        raise QanomError(f"{name} measures mid-way, so it prepares no one state. Leave that out.")
    return cirq.Circuit(
        cirq.I.on_each(op.qubits) if isinstance(op.gate, cirq.MeasurementGate) else op
        for op in circuit.all_operations()
    )


def _restored(name: str, facts: Mapping[str, Any]) -> Preparation:
    shape = facts["shape"] and StoredShape(facts["n_qubits"], facts["shape"])
    state = Preparation(name, facts["n_qubits"], None, shape, facts["angles"])
    state.hash = facts["hash"]
    return state

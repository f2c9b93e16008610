"""The results of Qiskit, of IBM's runtime and of Cirq, in the JSON that those tools write."""

from __future__ import annotations

import base64
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from qanom.core.limits import memory_bytes
from qanom.errors import QanomError
from qanom.measurements.packed import Measurements
from qanom.shots.importers.reading import Reading, bits_of_keys, checked_counts
from qanom.shots.joining import natural_order, positions_by_name


class CircuitOutcomes(NamedTuple):
    """One circuit's outcomes, with the bits from the left as its tool writes them."""

    # (outcome, bit), and how many shots gave each.
    bits: np.ndarray
    repeats: np.ndarray
    # Each register's bits by name, if they have names.
    registers: list[list[str]]
    bit_order: str


def is_result(item: Any) -> bool:
    return isinstance(item, dict) and not item.keys().isdisjoint(_TOOLS)


def circuits_of(result: dict[str, Any], n_qubits: int | None) -> list[CircuitOutcomes]:
    read = next(read for mark, read in _TOOLS.items() if mark in result)
    try:
        return list(read(result, n_qubits))
    except (KeyError, TypeError, AttributeError):
        raise QanomError("It holds a result without shots. Save that of a sampler.") from None


def reading_of(points: Sequence[Sequence[CircuitOutcomes]]) -> Reading:
    """Every circuit's bits are matched with the first one's by name."""
    first, rows = points[0][0], []
    known = _flat(first.registers)
    for circuit in (circuit for point in points for circuit in point):
        if (circuit.bits.shape[1], circuit.bit_order) != (first.bits.shape[1], first.bit_order):
            raise QanomError("Its circuits differ in their number of bits, or in their tool.")
        positions = positions_by_name(known, _flat(circuit.registers))
        rows.append(circuit.bits if positions is None else circuit.bits[:, positions])
    counts = np.array([[circuit.repeats.sum() for circuit in point] for point in points])
    repeats = np.concatenate([circuit.repeats for point in points for circuit in point])
    shots = replace(Measurements.of_rows(np.vstack(rows), counts, repeats), names=known or None)
    return Reading(shots, first.bit_order, registers=list(map(len, first.registers)))


def _flat(registers: list[list[str]]) -> tuple[str, ...]:
    return tuple(name for register in registers for name in register)


def _qiskit_registers(sizes: Any) -> list[list[str]]:
    """Qiskit writes the first bit of the first register last."""
    return [[f"{name}[{k}]" for k in reversed(range(size))] for name, size in reversed(list(sizes))]


def _qiskit(result: dict[str, Any], n_qubits: int | None) -> Iterator[CircuitOutcomes]:
    """`Result.to_dict()`."""
    for experiment in result["results"]:
        header, data = experiment.get("header") or {}, experiment["data"]
        counts = checked_counts(data["counts"] if "counts" in data else data["memory"])
        bits, _ = bits_of_keys(list(counts), header.get("memory_slots") or n_qubits)
        sizes = header.get("creg_sizes") or []
        named = sum(size for _, size in sizes) == bits.shape[1]
        registers = _qiskit_registers(sizes) if named else []
        yield CircuitOutcomes(bits, np.array(list(counts.values())), registers, "little")


def _runtime(result: dict[str, Any], n_qubits: int | None) -> Iterator[CircuitOutcomes]:
    """A sampler's `PrimitiveResult` under `RuntimeEncoder`. A sweep gives a circuit a value."""
    for pub in result["__value__"]["pub_results"]:
        data = pub["__value__"]["data"]["__value__"]
        fields = {name: data["fields"][name]["__value__"] for name in data["field_names"]}
        columns = []
        for field in reversed(fields.values()):
            compressed = base64.b64decode(field["array"]["__value__"])
            saved = zlib.decompressobj().decompress(compressed, memory_bytes() // 32)
            packed = np.load(io.BytesIO(saved), allow_pickle=False)
            if sum(size > 1 for size in packed.shape[:-2]) > 1:
                raise QanomError("A sweep must have one axis, which is taken for the settings.")
            packed = packed.reshape(1, -1, *packed.shape[-2:])
            columns.append(Measurements.of_bytes(packed, field["num_bits"]).bits[0])
        registers = _qiskit_registers((name, field["num_bits"]) for name, field in fields.items())
        for bits in np.concatenate(columns, axis=2):
            yield CircuitOutcomes(bits, np.ones(len(bits), int), registers, "little")


def _cirq(result: dict[str, Any], n_qubits: int | None) -> Iterator[CircuitOutcomes]:
    """`cirq.to_json` of a `Result`. Its qubits count in the sorted order of their keys."""
    columns, names = [], list[str]()
    for key, record in (result.get("records") or result["measurements"]).items():
        shots, *between, width = record["shape"]
        if not record["binary"] or between not in ([], [1]):
            raise QanomError(f"The key {key!r} must be measured once, on qubits.")
        bits = np.unpackbits(np.frombuffer(bytes.fromhex(record["packed_digits"]), np.uint8))
        columns.append(bits[: shots * width].reshape(shots, width))
        # The default key lists the measured qubits, as in "q(0, 1),q(0, 0)".
        listed = re.split(r",(?![^(]*\))", key)
        names += listed if len(listed) == width else [f"{key}[{k}]" for k in range(width)]
    order = natural_order(names)
    registers = [[names[position] for position in order]]
    yield CircuitOutcomes(np.hstack(columns)[:, order], np.ones(shots, int), registers, "big")


# By an entry that only that tool's results have.
_TOOLS = {"results": _qiskit, "__type__": _runtime, "cirq_type": _cirq}

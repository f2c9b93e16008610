"""A compiled circuit as a run keeps it: the text that was sent, and how its values follow."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import cirq
import numpy as np

from qanom.core.identity import digest
from qanom.devices.compilation.native_gates import with_native_pulses
from qanom.devices.compilation.program import Program
from qanom.errors import DamagedRunError
from qanom.records import Job, Template

_DECLARATION = re.compile(r"^input float.*\n", re.MULTILINE)


@dataclass(frozen=True)
class SentCircuit:
    """All lanes on the device's qubits, with free parameters. It holds nothing of any row.

    `format` is "qasm" for OpenQASM 3, "json" for Cirq's, or "txt" for a gate that has neither.
    `parameters` gives each one's column in the sweep, whose values are multiplied by `unit`.
    """

    format: str
    text: str
    parameters: Mapping[str, int]
    unit: float
    lanes: int
    # As Cirq's JSON: the columns of one lane, in the template's symbols.
    expressions: str
    # As Cirq's JSON: the gate set that each circuit's pulses are made in, once they have values.
    finishing: str | None = None

    @classmethod
    def of_cirq(cls, program: Program) -> SentCircuit:
        columns = {name: column for column, name in enumerate(program.swept_symbols)}
        try:
            text = cirq.to_json(program.circuit, indent=None)
            finishing = cirq.to_json(program.finishing, indent=None) if program.finishing else None
        except (TypeError, ValueError):  # a user's own gate class or gate set
            return cls("txt", str(program.circuit), columns, 1.0, *_sweep_of(program))
        return cls("json", text, columns, 1.0, *_sweep_of(program), finishing)

    @classmethod
    def of_qasm(cls, program: Program, text: str, columns: Mapping[str, int]) -> SentCircuit:
        return cls("qasm", text, columns, np.pi, *_sweep_of(program))

    @classmethod
    def from_json(cls, facts: Mapping[str, Any]) -> SentCircuit:
        return cls(**{name: facts[name] for name in cls.__dataclass_fields__})

    def to_json(self) -> dict[str, Any]:
        return {"key": digest(asdict(self)), **asdict(self)}

    def values(self, job: Job) -> np.ndarray:
        """A row for each circuit that the device ran, with a column for each of `parameters`."""
        expressions = cirq.read_json(json_text=self.expressions)
        _check_symbols(expressions, job.template)
        program = Program(job.template, cirq.Circuit(), expressions, (), [()] * self.lanes)
        return self.unit * program.sweep_table(job)[:, list(self.parameters.values())]

    def bound(self, values: Sequence[float]) -> str:
        """The text of one circuit."""
        given = dict(zip(self.parameters, values, strict=True))
        if self.format == "json":
            circuit = cirq.resolve_parameters_once(cirq.read_json(json_text=self.text), given)
            if self.finishing:
                circuit = with_native_pulses(circuit, cirq.read_json(json_text=self.finishing))
            return cirq.to_json(circuit)
        text = _DECLARATION.sub("", self.text)
        return re.sub(r"\w+", lambda w: f"({given[w[0]]!r})" if w[0] in given else w[0], text)


def _sweep_of(program: Program) -> tuple[int, str]:
    return len(program.lanes), cirq.to_json(list(program.expressions), indent=None)


def _check_symbols(expressions: Sequence[Any], template: Template) -> None:
    """Refuse unknown symbols: their names become Python code, and a run may come from anyone."""
    names = cirq.parameter_names(list(expressions)) | set(template.symbols)
    if not all(re.fullmatch(r"[xyuw]\d+", name) for name in names):
        raise DamagedRunError("A compiled circuit of the run has symbols that qanom never makes.")

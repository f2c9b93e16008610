"""A dated record of a device's errors. `calibration/README.md` describes its JSON."""

from __future__ import annotations

import math
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from qanom.errors import QanomError

Rate = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def qubit_name(qubit: Any) -> str:
    """Names GridQubit(4, 5) "4_5", LineQubit(3) "3", and a named qubit by its name."""
    if hasattr(qubit, "name"):
        return str(qubit.name)
    if hasattr(qubit, "row"):
        return f"{qubit.row}_{qubit.col}"
    return str(qubit.x if str(qubit) == f"q({getattr(qubit, 'x', None)})" else qubit)


def as_rate(value: float | None) -> float | None:
    """A published error as a probability. A fit can come out negative, above 1 or undefined."""
    if value is None or math.isnan(value):
        return None
    return min(max(float(f"{value:.6g}"), 0.0), 1.0)


def pauli_error(infidelity: float | None, n_qubits: int) -> float | None:
    """The Pauli error of a gate whose average infidelity is published, as most vendors do."""
    return None if infidelity is None else as_rate(infidelity * (1 + 0.5**n_qubits))


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class QubitMetrics(_Record):
    """What is known of one qubit. Readout errors are (reading 1 for 0, reading 0 for 1)."""

    gate_error: Rate | None = None
    incoherent_error: Rate | None = None
    t1_micros: Positive | None = None
    t2_micros: Positive | None = None
    published_readout: tuple[Rate, Rate] | None = None
    measured_readout: tuple[Rate, Rate] | None = None

    @property
    def readout_error(self) -> float | None:
        errors = self.measured_readout or self.published_readout
        return None if errors is None else sum(errors) / 2


class CouplerMetrics(_Record):
    """A pair of coupled qubits, and the Pauli error of the two-qubit gate on it."""

    qubits: tuple[str, str]
    gate_error: Rate | None = None


class Snapshot(_Record):
    format: Literal[1] = 1
    device: str
    published: datetime | None = None
    measured: datetime | None = None
    readout_shots: int | None = None
    entangler: str | None = None
    one_qubit_nanos: Positive = 25.0
    two_qubit_nanos: Positive = 32.0
    # The qubits that `qanom calibrate` chose, lane by lane. Placement does not read them.
    chosen: tuple[tuple[str, ...], ...] = ()
    qubits: dict[str, QubitMetrics]
    couplers: tuple[CouplerMetrics, ...] = ()

    @property
    def has_metrics(self) -> bool:
        return any(qubit != QubitMetrics() for qubit in self.qubits.values()) or any(
            coupler.gate_error is not None for coupler in self.couplers
        )

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)

    @classmethod
    def read(cls, path: str | Path) -> Snapshot:
        try:
            return cls.model_validate_json(Path(path).read_bytes())
        except OSError as error:
            raise QanomError(f"Cannot read the snapshot {path}: {error.strerror}.") from None
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"])) or "the file"
            raise QanomError(
                f"{path} is not a snapshot from `qanom calibrate` ({where}: {first['msg']})."
            ) from None

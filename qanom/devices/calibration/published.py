"""A device's published metrics as a snapshot."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from qanom.devices.calibration.snapshot import (
    CouplerMetrics,
    QubitMetrics,
    Snapshot,
    as_rate,
    qubit_name,
)

if TYPE_CHECKING:
    import cirq
    import cirq_google

log = logging.getLogger("qanom")

# Each as Engine's processors name it, then as the virtual devices do.
_READS_ONE = "zero_error", "single_qubit_p00_error"
_READS_ZERO = "one_error", "single_qubit_p11_error"
_PULSE_ERROR = "sq_rb_pauli_error", "single_qubit_rb_pauli_error_per_gate"


def entangler_metrics(entangler: str | None) -> tuple[str, str]:
    return (
        f"{entangler}_inferred_gate_error_pauli",
        f"two_qubit_parallel_{entangler}_gate_xeb_pauli_error_per_cycle",
    )


def published_snapshot(
    name: str,
    device: cirq.Device,
    pairs: Iterable[tuple[cirq.Qid, cirq.Qid]],
    calibration: cirq_google.Calibration | None,
    entangler: str | None,
) -> Snapshot:
    """The device's qubits and those couplers, with the metrics that the calibration has."""

    def metric(keys: Iterable[str], *qubits: cirq.Qid) -> float | None:
        table = next((calibration[key] for key in keys if calibration and key in calibration), {})
        values = table.get(qubits) or table.get(qubits[::-1])  # type: ignore[arg-type]
        return float(f"{values[0]:.6g}") if values else None

    def of_qubit(qubit: cirq.Qid) -> QubitMetrics:
        p01, p10 = (as_rate(metric(keys, qubit)) for keys in (_READS_ONE, _READS_ZERO))
        t1 = metric(["single_qubit_idle_t1_micros"], qubit)
        return QubitMetrics(
            gate_error=as_rate(metric(_PULSE_ERROR, qubit)),
            incoherent_error=as_rate(metric(["single_qubit_rb_incoherent_error_per_gate"], qubit)),
            t1_micros=t1 if t1 and t1 > 0 else None,
            published_readout=None if p01 is None or p10 is None else (p01, p10),
        )

    def of_coupler(a: cirq.Qid, b: cirq.Qid) -> CouplerMetrics:
        error = as_rate(metric(entangler_metrics(entangler), a, b))
        return CouplerMetrics(qubits=(qubit_name(a), qubit_name(b)), gate_error=error)

    assert device.metadata is not None
    millis = calibration.timestamp if calibration is not None else 0
    snapshot = Snapshot(
        device=name,
        published=datetime.fromtimestamp(millis // 1000, UTC) if millis else None,
        entangler=entangler,
        qubits={qubit_name(qubit): of_qubit(qubit) for qubit in sorted(device.metadata.qubit_set)},
        couplers=tuple(of_coupler(*pair) for pair in sorted(pairs)),
        **_gate_nanos(device),
    )
    if calibration and not snapshot.has_metrics:
        log.warning(
            "The calibration of %s has only metrics that qanom does not know (%s), so qubits are "
            "chosen blindly. Choose them with --pin-qubits, or by `qanom calibrate`.",
            name,
            ", ".join(sorted(calibration)[:4]),
        )
    return snapshot


def _gate_nanos(device: cirq.Device) -> dict:
    """The durations that the device states. Older ones state zero."""
    import cirq

    examples = {"one_qubit_nanos": cirq.X, "two_qubit_nanos": cirq.CZ}
    durations = getattr(device.metadata, "gate_durations", None) or {}
    return {
        field: duration.total_nanos()
        for field, gate in examples.items()
        for family, duration in durations.items()
        if gate in family and duration.total_nanos() > 0
    }

"""A device's published metrics as a snapshot."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING

from qanom.calibration.snapshot import CouplerMetrics, QubitMetrics, Snapshot, qubit_name

if TYPE_CHECKING:
    import cirq
    import cirq_google


def entangler_metric(entangler: str | None) -> str:
    return f"two_qubit_parallel_{entangler}_gate_xeb_pauli_error_per_cycle"


def published_snapshot(
    name: str,
    device: cirq.Device,
    calibration: cirq_google.Calibration | None,
    entangler: str | None,
) -> Snapshot:
    """The device's qubits and couplers, with those metrics that the calibration has."""

    def metric(key: str, *qubits: cirq.Qid) -> float | None:
        table = calibration[key] if calibration is not None and key in calibration else {}
        values = table.get(qubits) or table.get(qubits[::-1])  # type: ignore[arg-type]
        return float(f"{values[0]:.6g}") if values else None

    def of_qubit(qubit: cirq.Qid) -> QubitMetrics:
        p01, p10 = (metric(f"single_qubit_{kind}_error", qubit) for kind in ("p00", "p11"))
        incoherent = metric("single_qubit_rb_incoherent_error_per_gate", qubit)
        return QubitMetrics(
            gate_error=metric("single_qubit_rb_pauli_error_per_gate", qubit),
            incoherent_error=incoherent and max(incoherent, 0.0),
            t1_micros=metric("single_qubit_idle_t1_micros", qubit) or None,
            published_readout=None if p01 is None or p10 is None else (p01, p10),
        )

    def of_coupler(a: cirq.Qid, b: cirq.Qid) -> CouplerMetrics:
        error = metric(entangler_metric(entangler), a, b)
        return CouplerMetrics(qubits=(qubit_name(a), qubit_name(b)), gate_error=error)

    assert device.metadata is not None
    millis = calibration.timestamp if calibration is not None else 0
    pairs = sorted(sorted(pair) for pair in device.metadata.nx_graph.edges)
    return Snapshot(
        device=name,
        published=datetime.fromtimestamp(millis // 1000, UTC) if millis else None,
        entangler=entangler,
        qubits={qubit_name(qubit): of_qubit(qubit) for qubit in sorted(device.metadata.qubit_set)},
        couplers=tuple(of_coupler(*pair) for pair in pairs),
        **_gate_nanos(device),
    )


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

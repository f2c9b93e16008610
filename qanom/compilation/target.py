"""What a template is compiled for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cirq
import cirq_google

from qanom.calibration.published import entangler_metric, published_snapshot
from qanom.calibration.snapshot import Snapshot, qubit_name

# Named as in Google's metrics. CZ follows sqrt-iSWAP because the devices that take both do not
# calibrate it, and SYC is last because a swept ZZ takes the most of it.
_ENTANGLERS = {
    "sqrt_iswap": (cirq.SQRT_ISWAP, cirq.SqrtIswapTargetGateset),
    "cz": (cirq.CZ, cirq.CZTargetGateset),
    "sycamore": (cirq_google.SYC, cirq_google.SycamoreTargetGateset),
}


@dataclass(frozen=True)
class Target:
    """Native gates and, unless any qubits will do, a device and what is known of its qubits."""

    gateset: cirq.CompilationTargetGateset
    device: cirq.Device | None = None
    snapshot: Snapshot | None = None

    @property
    def qubits(self) -> dict[str, cirq.Qid]:
        """The device's qubits, by name."""
        listed = getattr(getattr(self.device, "metadata", None), "qubit_set", ())
        return {qubit_name(qubit): qubit for qubit in sorted(listed)}

    @cached_property
    def takes_z(self) -> bool:
        """Google's devices take Z rotations, though Cirq's gate sets write them as PhasedXZ."""
        rotation = cirq.Z(next(iter(self.qubits.values()), cirq.LineQubit(0))) ** 0.3
        if self.device is None:
            return rotation in self.gateset
        try:
            self.device.validate_operation(rotation)
        except ValueError:
            return False
        return True

    @classmethod
    def of(
        cls,
        name: str,
        device: cirq.Device | None,
        gateset: cirq.CompilationTargetGateset | None = None,
        calibration: cirq_google.Calibration | None = None,
    ) -> Target:
        gateset = gateset or _native_gateset(device, calibration)
        if device is None or device.metadata is None:
            return cls(gateset, device)
        entangler = next((key for key, (gate, _) in _ENTANGLERS.items() if gate in gateset), None)
        return cls(gateset, device, published_snapshot(name, device, calibration, entangler))


def _native_gateset(
    device: cirq.Device | None, calibration: cirq_google.Calibration | None
) -> cirq.CompilationTargetGateset:
    stated = getattr(device, "gateset", None) or getattr(
        getattr(device, "metadata", None), "gateset", None
    )
    if isinstance(stated, cirq.CompilationTargetGateset):
        return stated
    native = [key for key, (gate, _) in _ENTANGLERS.items() if stated and gate in stated]
    calibrated = [key for key in native if entangler_metric(key) in (calibration or {})]
    return _ENTANGLERS[(calibrated or native or ["cz"])[0]][1]()

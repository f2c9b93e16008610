"""What a template is compiled for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any

import cirq
import networkx as nx

from qanom.devices.calibration.published import entangler_metrics, published_snapshot
from qanom.devices.calibration.snapshot import Snapshot, qubit_name

if TYPE_CHECKING:
    import cirq_google

_CZ_AND_ROTATIONS = cirq.CZTargetGateset(additional_gates=[cirq.ZPowGate])


def _entanglers() -> dict[str, tuple[cirq.Gate, Any]]:
    """Google's two-qubit gates with their gate sets, by their names in a calibration.

    CZ follows sqrt-iSWAP because the devices that take both do not calibrate it, and SYC is last
    because a swept ZZ takes the most of it.
    """
    import cirq_google

    return {
        "sqrt_iswap": (cirq.SQRT_ISWAP, cirq.SqrtIswapTargetGateset),
        "cz": (cirq.CZ, cirq.CZTargetGateset),
        "sycamore": (cirq_google.SYC, cirq_google.SycamoreTargetGateset),
    }


@dataclass(frozen=True)
class Target:
    """Native gates, and for a chip its qubits. Without a snapshot, all qubits are coupled."""

    gateset: cirq.CompilationTargetGateset = _CZ_AND_ROTATIONS
    device: cirq.Device | None = None
    snapshot: Snapshot | None = None
    # For a device of another SDK that has no Z rotation, only pulses about any axis in the plane.
    turns_frames: bool = False
    # Qubits that the device lists and reports as out of order.
    faulty: frozenset[str] = frozenset()

    @cached_property
    def qubits(self) -> dict[str, cirq.Qid]:
        """The device's qubits, by name. Another SDK's are line qubits, by its numbers."""
        if self.device is None and self.snapshot is not None:
            return {name: cirq.LineQubit(int(name)) for name in self.snapshot.qubits}
        listed = getattr(getattr(self.device, "metadata", None), "qubit_set", ())
        return {qubit_name(qubit): qubit for qubit in sorted(listed)}

    def takes(self, gate: cirq.Gate) -> bool:
        """Whether it runs a one-qubit gate. A device may take more than its gate set, or less."""
        op = gate.on(next(iter(self.qubits.values()), cirq.LineQubit(0)))
        return op in self.gateset if self.device is None else _is_valid(self.device, op)

    @cached_property
    def one_gate_a_moment(self) -> bool:
        qubits, turn = list(self.qubits.values())[:2], cirq.Z**0.3
        if self.device is None or not self.takes(turn):
            return False
        return not _is_valid(self.device, turn.on_each(qubits))

    @classmethod
    def of(
        cls,
        name: str,
        device: cirq.Device | None,
        gateset: cirq.CompilationTargetGateset | None = None,
        calibration: cirq_google.Calibration | None = None,
    ) -> Target:
        """A Cirq device as its vendor ships it."""
        target = cls(gateset or _native_gateset(device, calibration), device)
        if device is None or device.metadata is None:
            return target
        gates = {key: gate for key, (gate, _) in _entanglers().items() if gate in target.gateset}
        entangler = next(iter(gates), None)
        # IonQ lists edges in place of a graph, and Pasqal lists pairs that are too far apart.
        graph = nx.Graph(device.metadata.nx_graph)
        pairs = [pair for pair in combinations(target.qubits.values(), 2) if graph.has_edge(*pair)]
        in_reach = [p for p in pairs if entangler and _is_valid(device, gates[entangler].on(*p))]
        snapshot = published_snapshot(name, device, in_reach or pairs, calibration, entangler)
        return replace(target, snapshot=snapshot)


def _is_valid(device: cirq.Device, operations: cirq.OP_TREE) -> bool:
    try:
        device.validate_moment(cirq.Moment(operations))
    except ValueError:
        return False
    return True


def _native_gateset(
    device: cirq.Device | None, calibration: cirq_google.Calibration | None
) -> cirq.CompilationTargetGateset:
    stated = getattr(device, "gateset", None) or getattr(
        getattr(device, "metadata", None), "gateset", None
    )
    if isinstance(stated, cirq.CompilationTargetGateset):
        return stated
    native = [key for key, (gate, _) in _entanglers().items() if stated and gate in stated]
    calibrated = [key for key in native if set(entangler_metrics(key)) & set(calibration or ())]
    return _entanglers()[(calibrated or native or ["cz"])[0]][1]()

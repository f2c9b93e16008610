"""Circuits that differ only in their angles share one template, which a device compiles once."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from qanom.core.identity import digest
from qanom.feature_maps import FeatureMap

if TYPE_CHECKING:
    import cirq

_WIDEST_GATE = 3


class Step(NamedTuple):
    """A fixed gate, or a class of gates whose exponent is the next of a circuit's angles."""

    label: str
    qubits: tuple[int, ...]
    gate: Any


class Shape(FeatureMap):
    """A circuit without its angles. A point is its exponents."""

    scale = 1.0

    def __init__(self, width: int, steps: tuple[Step, ...]) -> None:
        self.width = width
        self.steps = steps

    def chain(self) -> Shape:
        """Gates between neighbours, for which a device chooses a line of qubits."""
        import cirq

        pairs = pairwise(range(self.width))
        return Shape(self.width, tuple(Step("CZ", pair, cirq.CZ) for pair in pairs))

    @property
    def n_features(self) -> int:
        return sum(isinstance(step.gate, type) for step in self.steps)

    @property
    def is_connected(self) -> bool:
        """Whether its gates join all its qubits."""
        import networkx as nx

        graph = nx.empty_graph(self.width)
        graph.add_edges_from(pair for step in self.steps for pair in pairwise(step.qubits))
        return nx.is_connected(graph)

    @cached_property
    def key(self) -> str:
        return digest([self.width, [step[:2] for step in self.steps]])

    def identity(self) -> dict[str, Any]:
        return {"name": "states", "shape": self.key}

    def n_qubits(self, n_features: int) -> int:
        return self.width

    def parameters(self, angles: np.ndarray) -> np.ndarray:
        return angles

    def preparation_key(self, n_features: int) -> str:
        # A point's key counts its repetition as one more angle.
        return super().preparation_key(n_features + 1)

    def sensitivity(self) -> float:
        return 1.0

    def circuit(self, n_features: int, slot: str = "x") -> cirq.Circuit:
        import cirq
        import sympy

        symbols, qubits = sympy.numbered_symbols(slot), cirq.LineQubit.range(self.width)
        return cirq.Circuit(
            (gate(exponent=next(symbols)) if isinstance(gate, type) else gate).on(
                *(qubits[place] for place in places)
            )
            for _, places, gate in self.steps
        )


class StoredShape(Shape):
    """A shape without its gates, which is enough to find its stored shots."""

    def __init__(self, width: int, key: str) -> None:
        self.width, self.key = width, key


class JoinedShape(Shape):
    """Two shapes in one circuit, as the pair protocols of rows have them.

    For "swap" they stand side by side, and qubit k of each goes into a Bell measurement. For
    "inversion" the second is undone after the first.
    """

    def __init__(self, protocol: str, first: Shape, second: Shape) -> None:
        self.protocol, self.first, self.second = protocol, first, second
        self.width = first.width * (2 if protocol == "swap" else 1)
        self.key = digest([protocol, first.key, second.key])

    def angles_of(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The joined circuits' angles (circuit, angle), from those of the two shapes."""
        return np.hstack([first, second if self.protocol == "swap" else -second[:, ::-1]])

    def chain(self) -> Shape:
        # Two chains would cancel in the inversion test, and so ask for no coupled qubits.
        second = self.second.chain() if self.protocol != "inversion" else Shape(self.width, ())
        return JoinedShape(self.protocol, self.first.chain(), second)

    @property
    def is_connected(self) -> bool:
        return self.protocol != "inversion" and super().is_connected

    @cached_property
    def steps(self) -> tuple[Step, ...]:  # type: ignore[override]
        import cirq

        if self.protocol == "inversion":
            return *self.first.steps, *map(_undone, reversed(self.second.steps))
        half = self.first.width
        moved = (s._replace(qubits=tuple(q + half for q in s.qubits)) for s in self.second.steps)
        links = (Step("CNOT", (qubit, qubit + half), cirq.CNOT) for qubit in range(half))
        return *self.first.steps, *moved, *links, *(Step("H", (q,), cirq.H) for q in range(half))


def _undone(step: Step) -> Step:
    import cirq

    gate = step.gate
    if isinstance(gate, type) or np.allclose(matrix := cirq.unitary(gate), matrix.conj().T):
        return step
    return step._replace(gate=cirq.inverse(gate, None) or cirq.MatrixGate(matrix.conj().T))


def shape_of(circuit: cirq.AbstractCircuit) -> tuple[Shape, list[float]] | None:
    """Its shape and angles. None if it has a channel, or a wide gate without a decomposition."""
    place = {qubit: index for index, qubit in enumerate(sorted(circuit.all_qubits()))}
    steps, angles = [], []
    for operation in circuit.all_operations():
        for gate, qubits, angle in _pieces(operation):
            if gate is None:
                return None
            steps.append(Step(_label(gate), tuple(place[qubit] for qubit in qubits), gate))
            angles += [] if angle is None else [angle - 4 * round(angle / 4)]
    return Shape(len(place), tuple(steps)), angles


def _pieces(operation: cirq.Operation) -> Iterator[tuple[Any, tuple[Any, ...], float | None]]:
    import cirq

    gate, qubits = operation.gate, operation.qubits
    if not qubits:
        return  # a global phase
    always = cirq.XPowGate, cirq.YPowGate, cirq.ZPowGate, cirq.XXPowGate, cirq.YYPowGate
    # At an exponent of 1 these cost a device one gate, and as symbols two or more.
    partial = cirq.CZPowGate, cirq.CXPowGate, cirq.ISwapPowGate, cirq.SwapPowGate
    swept = [kind for kind in (*always, cirq.ZZPowGate, *partial) if isinstance(gate, kind)]
    exponent: Any = getattr(gate, "exponent", None)
    composite = gate is None or isinstance(gate, cirq.PauliStringPhasorGate | cirq.ControlledGate)
    if swept and not (swept[0] in partial and abs(exponent) == 1):
        yield swept[0], qubits, float(exponent)
    elif (composite or len(qubits) > _WIDEST_GATE) and (
        parts := cirq.decompose_once(operation, None)
    ) is not None:
        for part in parts:
            yield from _pieces(part)
    elif gate is None or len(qubits) > _WIDEST_GATE or not cirq.has_unitary(gate):
        yield None, qubits, None
    elif len(qubits) > 1 or gate == cirq.H or isinstance(gate, cirq.WaitGate):
        yield gate, qubits, None
    elif gate != cirq.I:
        turns = cirq.deconstruct_single_qubit_matrix_into_angles(cirq.unitary(gate))
        for kind, turn in zip((cirq.ZPowGate, cirq.YPowGate, cirq.ZPowGate), turns, strict=True):
            yield kind, qubits, turn / np.pi


def _label(gate: Any) -> str:
    """A fixed gate is known by its matrix, since its text may leave out its arguments."""
    import cirq

    if isinstance(gate, type):
        return gate.__name__
    wait = repr(gate) if isinstance(gate, cirq.WaitGate) else ""
    return digest(wait, cirq.unitary(gate).astype(complex).round(9) + 0.0)

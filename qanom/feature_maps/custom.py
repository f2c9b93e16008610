"""A user's own parameterised Cirq circuit as a feature map."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from qanom.core.identity import digest
from qanom.errors import QanomError
from qanom.feature_maps.base import FeatureMap, less_periods
from qanom.records import symbol_names

if TYPE_CHECKING:
    import cirq

_WIDEST_PROBE = 16
# Runs of version 1 took a sensitivity of 1 from there up to this width, and keep their angles.
_WIDEST_UNPROBED = 32


@dataclass(eq=False, repr=False)
class CircuitFeatureMap(FeatureMap):
    """Encodes a row by giving `scale * x` to the symbols of a circuit.

    Args:
        template: A unitary circuit on any qubits. Its gates may hold expressions of the symbols.
        symbols: The symbol of each column. By default all of them, by name: x2 before x10.
        scale: The factor from features to symbol values. Inside a detector it may be "auto".

    Example:
        >>> import cirq, sympy
        >>> from qanom import QuantumKernel
        >>> turn = cirq.Circuit(cirq.ry(sympy.Symbol("h"))(cirq.LineQubit(0)))
        >>> round(QuantumKernel(CircuitFeatureMap(turn), "exact")([0.0], [np.pi / 2]), 6)
        0.5
    """

    template: cirq.AbstractCircuit
    symbols: Sequence[Any] | None = None
    scale: float | str = 1.0

    @property
    def analysed(self) -> _Analysed:
        """Made again whenever the circuit or the symbols have changed."""
        frozen, symbols = self.template.freeze(), self.symbols
        given = None if symbols is None else [str(symbol) for symbol in symbols]
        known = _ANALYSED.get(self)
        if known is None or known.template is not frozen or known.given != given:
            known = _ANALYSED[self] = _Analysed(frozen, given)
        return known

    def in_order(self, X: Any) -> Any:
        columns = {str(column): column for column in getattr(X, "columns", ())}
        named = columns and columns.keys() == set(self.analysed.names)
        return X[[columns[name] for name in self.analysed.names]] if named else X

    def check(self) -> None:
        super().check()
        if fault := self.analysed.fault:
            raise QanomError(fault)

    def identity(self) -> dict[str, Any]:
        analysed = self.analysed
        return {"name": "circuit", "circuit": analysed.digest, "symbols": analysed.names}

    def sensitivity(self) -> float:
        """By simulating small random steps. Of a wide circuit, the first qubits stand for all."""
        import cirq

        circuit, names = self.template, self.analysed.names
        if (width := self.n_qubits(0)) > _WIDEST_UNPROBED:
            first = set(sorted(circuit.all_qubits())[: _WIDEST_PROBE // 2])
            every = self.analysed.unrolled.all_operations()
            circuit = cirq.Circuit(op for op in every if first.issuperset(op.qubits))
            names = sorted(cirq.parameter_names(circuit))
        if _WIDEST_PROBE < width <= _WIDEST_UNPROBED or not names:
            return 1.0
        losses = []
        for start, step in np.random.default_rng(0).standard_normal((8, 2, len(names))):
            before, after = (
                circuit.final_state_vector(
                    param_resolver=dict(zip(names, values.tolist(), strict=True)),
                    dtype=np.complex128,
                )
                for values in (0.2 * start, 0.2 * start + 1e-3 * step / np.linalg.norm(step))
            )
            losses.append(max(1 - abs(np.vdot(before, after)) ** 2, 0.0))
        return round(2e3 * float(np.sqrt(np.mean(losses))), 2) or 1.0

    def n_qubits(self, n_features: int) -> int:
        return len(self.analysed.template.all_qubits())

    def fixed_width(self) -> int:
        return len(self.analysed.names)

    def circuit(self, n_features: int, slot: str = "x") -> cirq.Circuit:
        import cirq
        import sympy

        circuit, _, symbols = self.analysed.flattened
        renamed = map(sympy.Symbol, symbol_names(slot, len(symbols)))
        circuit = cirq.resolve_parameters_once(circuit, dict(zip(symbols, renamed, strict=True)))
        qubits = sorted(self.template.all_qubits())
        return circuit.transform_qubits({q: cirq.LineQubit(i) for i, q in enumerate(qubits)})

    def parameters(self, angles: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            values = np.column_stack(self.analysed.evaluate(*angles.T)).astype(float)
        if not np.isfinite(values).all():
            raise QanomError("A gate of the feature map has no finite value for some rows.")
        for column, period in enumerate(self.analysed.periods):
            if period:
                values[:, column] = less_periods(values[:, column], period)
        return values


@dataclass
class _Analysed:
    """What follows from a circuit and its symbols. SymPy takes seconds for it on a wide one."""

    template: cirq.FrozenCircuit
    given: list[str] | None

    @cached_property
    def names(self) -> list[str]:
        import cirq

        if self.given is not None:
            return self.given
        return sorted(
            cirq.parameter_names(self.template),
            key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(12), name),
        )

    @cached_property
    def fault(self) -> str | None:
        import cirq

        present, names = cirq.parameter_names(self.template), self.names
        if not present or present - set(names):
            return (
                f"A feature map needs a column for each of its symbols, and at least one: the "
                f"circuit has {sorted(present)} and the columns are {names}."
            )
        if len(set(names)) < len(names):
            return f"Each column needs a symbol of its own, not {names}."
        if any(qubit.dimension != 2 for qubit in self.template.all_qubits()):
            return "A feature map acts on qubits, not on qudits."
        # One by one, since Cirq calls a circuit that ends in measurements unitary.
        if not all(map(cirq.has_unitary, self._probed(self.unrolled).all_operations())):
            return "A feature map must be unitary: leave out measurements and noise."
        return None

    @cached_property
    def unrolled(self) -> cirq.Circuit:
        import cirq

        circuit = cirq.unroll_circuit_op(self.template, deep=True, tags_to_check=None).unfreeze()
        return cirq.map_operations_and_unroll(circuit, lambda op, _: _without_subcircuits(op))

    @cached_property
    def digest(self) -> str:
        return digest([self._describe(op) for op in self.unrolled.all_operations()])

    @cached_property
    def flattened(self) -> tuple[cirq.Circuit, list[Any], list[Any]]:
        """The circuit with a plain symbol for each expression, the expressions, the symbols."""
        import cirq

        circuit, symbol_of = cirq.flatten(self.unrolled)
        expressions = sorted(symbol_of, key=str)
        return circuit, expressions, [symbol_of[expression] for expression in expressions]

    @cached_property
    def evaluate(self) -> Callable[..., list[np.ndarray]]:
        import sympy

        # Symbols are told apart by name, as in Cirq, whatever their assumptions.
        columns = {name: sympy.Symbol(f"column{number}") for number, name in enumerate(self.names)}
        return sympy.lambdify(
            list(columns.values()),
            [e.xreplace({s: columns[s.name] for s in e.free_symbols}) for e in self.flattened[1]],
        )

    @cached_property
    def periods(self) -> list[float | None]:
        import cirq

        circuit, _, symbols = self.flattened
        driven = defaultdict(list)
        for op in circuit.all_operations():
            for symbol in cirq.parameter_symbols(op):
                driven[symbol].append(op.gate)
        return [_period(driven[symbol], symbol) for symbol in symbols]

    def _probed(self, part: Any) -> Any:
        """Part of the circuit, at fixed values that differ from symbol to symbol."""
        import cirq

        values = {name: 0.3 + 0.5 / (2 + index) for index, name in enumerate(self.names)}
        return cirq.resolve_parameters(part, values)

    def _describe(self, operation: cirq.Operation) -> str:
        """The text form, since Cirq's JSON refuses functions such as sin and users' own gates."""
        import cirq

        text, addresses = re.subn(r" at 0x\w+", "", repr(operation))
        gate = getattr(operation.gate, "sub_gate", operation.gate)
        if not addresses and type(gate).__module__.startswith("cirq"):
            return text
        # The text of a user's own gate may leave out its arguments, so add what it does.
        matrix = cirq.unitary(self._probed(operation)).astype(complex)
        return text + digest(sorted(cirq.parameter_names(operation)), matrix.round(6) + 0.0)


_ANALYSED: WeakKeyDictionary[CircuitFeatureMap, _Analysed] = WeakKeyDictionary()


def _without_subcircuits(op: cirq.Operation) -> list[cirq.Operation]:
    """Cirq does not unroll a controlled subcircuit, and then finds no expression in it."""
    import cirq

    plain = op.untagged
    inner = plain.sub_operation.untagged if isinstance(plain, cirq.ControlledOperation) else plain
    if not (isinstance(inner, cirq.CircuitOperation) and cirq.is_parameterized(op)):
        return [op]
    every = inner.mapped_circuit(deep=True).all_operations()
    parts = [part for each in every for part in _without_subcircuits(each)]
    if isinstance(plain, cirq.ControlledOperation):
        return [
            p.controlled_by(*plain.controls, control_values=plain.control_values) for p in parts
        ]
    return parts


def _period(gates: list[Any], symbol: Any) -> float | None:
    """A period of the circuit in `symbol`, if it only drives Pauli and controlled rotations."""
    import cirq

    rotations = (
        *(cirq.XPowGate, cirq.YPowGate, cirq.ZPowGate, cirq.CZPowGate, cirq.CXPowGate),
        *(cirq.XXPowGate, cirq.YYPowGate, cirq.ZZPowGate),
    )
    slopes = {gate.exponent / symbol if isinstance(gate, rotations) else None for gate in gates}
    if len(slopes) != 1 or None in slopes:
        return None
    return 2 / abs(float(slopes.pop()))  # type: ignore[arg-type]

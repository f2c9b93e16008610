"""States that are yet to be measured, checked before anything runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from qanom.errors import QanomError
from qanom.limits import MAX_QUBITS, check_count
from qanom.shots.joining import positions_by_name
from qanom.shots.kets import checked_state, is_from_qiskit

if TYPE_CHECKING:
    import cirq

_KINDS = "States are Cirq circuits, state vectors or density matrices, or `Shadows`."


class Preparations:
    """Circuits, state vectors and density matrices, all of one width."""

    def __init__(self, given: Any) -> None:
        try:
            listed = [given] if _is_circuit(given) or is_from_qiskit(given) else list(given)
        except TypeError:
            raise QanomError(f"{_KINDS} This is a {type(given).__name__}.") from None
        if not listed:
            raise QanomError("There are no states.")
        if np.isscalar(listed[0]):
            listed = [given]
        self.states: list[Any] = []
        widths = []
        for index, state in enumerate(listed):
            try:
                checked, width = (
                    _circuit(state) if _is_circuit(state) else checked_state(state, _KINDS)
                )
            except QanomError as error:
                raise QanomError(f"State {index} {error}") from None
            self.states.append(checked)
            widths.append(width)
            if width != widths[0]:
                raise QanomError(
                    f"State {index} has {width} qubits and state 0 has {widths[0]}. All states "
                    "must have the same number. A circuit names an idle qubit with cirq.I."
                )
        self.n_qubits = widths[0]
        check_count("The number of qubits", self.n_qubits, 1, MAX_QUBITS)
        circuits = filter(_is_circuit, self.states)
        registers = dict.fromkeys(frozenset(circuit.all_qubits()) for circuit in circuits)
        # Of each different set of qubits that the circuits act on.
        self.names = [tuple(map(str, sorted(qubits))) for qubits in registers]
        for names in self.names:
            self.check_names(names)

    def check_names(self, known: tuple[str, ...] | None) -> None:
        """Refuse circuits that share only some qubits with those, since all count in order."""
        for names in self.names:
            positions_by_name(known, names)

    def __len__(self) -> int:
        return len(self.states)


def _is_circuit(state: Any) -> bool:
    return hasattr(state, "all_operations")


def _circuit(circuit: cirq.AbstractCircuit) -> tuple[cirq.AbstractCircuit, int]:
    import cirq

    if circuit.has_measurements() or cirq.control_keys(circuit):
        raise QanomError("has a measurement. Leave it out: qanom adds its own, in several bases.")
    if names := sorted(cirq.parameter_names(circuit)):
        raise QanomError(
            f"has free symbols: {', '.join(names[:8])}. Give them values with "
            "cirq.resolve_parameters."
        )
    if any(qubit.dimension != 2 for qubit in circuit.all_qubits()):
        raise QanomError("acts on qudits, not on qubits.")
    return circuit, len(circuit.all_qubits())

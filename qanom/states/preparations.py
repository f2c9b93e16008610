"""States that are yet to be measured, checked before anything runs."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from qanom.core.identity import digest, mix, point_keys
from qanom.core.limits import MAX_QUBITS, check_count
from qanom.errors import QanomError
from qanom.feature_maps.foreign import to_cirq
from qanom.shots.joining import positions_by_name
from qanom.shots.kets import checked_state, is_from_qiskit
from qanom.states.amplitudes import hash_of, simulated
from qanom.states.shapes import Shape, shape_of

if TYPE_CHECKING:
    import cirq

_KINDS = (
    "States are circuits of Cirq or Qiskit, OpenQASM, state vectors or density matrices, or "
    "`Shadows`."
)


@dataclass(eq=False)
class Preparation:
    """A circuit's shape and angles. A state without a shape is known by its amplitudes."""

    name: str
    width: int
    # The circuit or the array. A run's record does without it.
    given: Any = None
    shape: Shape | None = None
    angles: list[float] = field(default_factory=list)
    qubits: tuple[str, ...] | None = None

    @classmethod
    def of(cls, given: Any, name: str) -> Preparation:
        try:
            given = to_cirq(given) if (is_foreign := _is_foreign(given)) else given
        except QanomError as error:
            raise QanomError(f"{name}: {error}") from None
        if is_foreign and given.has_measurements():
            raise QanomError(
                f"{name} measures mid-way, so it prepares no one state. Leave that out."
            )
        try:
            if not _is_circuit(given):
                state, width = checked_state(given, _KINDS)
                return cls(name, width, state)
            circuit = _circuit(given)
        except QanomError as error:
            raise QanomError(f"{name} {error}") from None
        qubits = tuple(map(str, sorted(circuit.all_qubits())))
        shape, angles = shape_of(circuit) or (None, [])
        return cls(name, len(qubits), circuit, shape, angles, qubits)

    def amplitudes(self) -> np.ndarray:
        return self.given if isinstance(self.given, np.ndarray) else self._simulated

    @cached_property
    def _simulated(self) -> np.ndarray:
        return simulated(self.given)

    @cached_property
    def hash(self) -> list[float]:
        return hash_of(self.amplitudes())

    @cached_property
    def key(self) -> int:
        values = np.array([self.angles if self.shape else self.hash], float)
        return int(digest(self.shape and self.shape.key, point_keys(values)), 16)


class Preparations:
    """Circuits, state vectors and density matrices, all of one width.

    Equal ones are numbered as repetitions, from 1, so that each has shots of its own.
    """

    def __init__(self, listed: Sequence[Preparation], repetitions: np.ndarray | None = None):
        if not listed:
            raise QanomError("There are no states.")
        self.listed, self._repetitions, self.n_qubits = listed, repetitions, listed[0].width
        for state in listed:
            if state.width != self.n_qubits:
                first = listed[0].name.replace("State ", "state ")
                raise QanomError(
                    f"{state.name} has {state.width} qubits and {first} has {self.n_qubits}. All "
                    "states must have the same number. A circuit names an idle qubit with cirq.I."
                )
        check_count("The number of qubits", self.n_qubits, 1, MAX_QUBITS)
        # Of each different set of qubits that the circuits act on.
        self.names = list(dict.fromkeys(state.qubits for state in listed if state.qubits))
        for names in self.names:
            self.check_names(names)

    @classmethod
    def of(cls, given: Any) -> Preparations:
        try:
            is_one = _is_circuit(given) or _is_foreign(given) or is_from_qiskit(given)
            listed = [given] if is_one else list(given)
        except TypeError:
            raise QanomError(f"{_KINDS} This is a {type(given).__name__}.") from None
        if listed and isinstance(listed[0], numbers.Number):
            listed = [given]
        return cls([Preparation.of(state, f"State {n}") for n, state in enumerate(listed)])

    def check_names(self, known: tuple[str, ...] | None) -> None:
        """Refuse circuits that share only some of their qubits with `known`."""
        for names in self.names:
            positions_by_name(known, names)

    @cached_property
    def repetitions(self) -> np.ndarray:
        if self._repetitions is not None:
            return self._repetitions
        keys = pd.Series([state.key for state in self], dtype=np.uint64)
        return keys.groupby(keys).cumcount().to_numpy() + 1

    def keys(self) -> np.ndarray:
        """A hash of each state and its repetition. States with equal keys share their shots."""
        return mix(np.array([state.key for state in self], np.uint64), self.repetitions)

    def __len__(self) -> int:
        return len(self.listed)

    def __iter__(self) -> Iterator[Preparation]:
        return iter(self.listed)

    def __getitem__(self, which: Any) -> Preparations:
        rows = np.atleast_1d(np.arange(len(self))[which])
        return Preparations([self.listed[row] for row in rows], self.repetitions[rows])

    def __add__(self, other: Preparations) -> Preparations:
        return Preparations([*self, *other], np.append(self.repetitions, other.repetitions))


def _is_circuit(state: Any) -> bool:
    return hasattr(state, "all_operations")


def _is_foreign(state: Any) -> bool:
    """OpenQASM, or a Qiskit circuit."""
    return isinstance(state, str) or hasattr(state, "remove_final_measurements")


def _circuit(circuit: cirq.AbstractCircuit) -> cirq.AbstractCircuit:
    import cirq

    if circuit.has_measurements() or cirq.control_keys(circuit):
        raise QanomError("has a measurement. Leave it out: qanom adds its own, in several bases.")
    if names := sorted(cirq.parameter_names(circuit)):
        raise QanomError(
            f"has free symbols: {', '.join(names[:8])}. Give them values first, as "
            "cirq.resolve_parameters does."
        )
    if any(qubit.dimension != 2 for qubit in circuit.all_qubits()):
        raise QanomError("acts on qudits, not on qubits.")
    return circuit

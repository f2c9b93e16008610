"""The mitigations that a kernel's own settings ask for: extrapolation and decoupling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from qanom.core.limits import check_choice
from qanom.errors import QanomError
from qanom.mitigation.base import Mitigation
from qanom.mitigation.pulses import conjugated, euler_turns, matrix_of, pulse
from qanom.records import Estimate, Variant

if TYPE_CHECKING:
    import cirq

MAX_NOISE_FACTOR = 25
# The degree of each fit's polynomial, where there are that many factors and one more.
DEGREES = {"richardson": 100, "quadratic": 2, "linear": 1}
# A longer wait gets several echoes, since a qubit's frequency does not stay put.
_LONGEST_ECHO = 24


def techniques_for(decouples: Any, noise_factors: Any, fit: Any) -> list[Mitigation]:
    """A circuit is folded before its waits are filled."""
    if not isinstance(decouples, bool | np.bool_):
        raise QanomError(f"decoupling must be True or False, not {decouples!r}.")
    check_choice("extrapolation", fit, tuple(DEGREES))
    factors = _factors(noise_factors)
    return [Extrapolation(factors, fit)] * (len(factors) > 1) + [Decoupling()] * bool(decouples)


def _factors(given: Any) -> list[float]:
    listed = given.split(",") if isinstance(given, str) else 1 if given is None else given
    try:
        factors = sorted(map(float, np.atleast_1d(listed))) or [1.0]
    except (TypeError, ValueError):
        factors = [np.nan]
    rising = factors[0] == 1 and (np.diff(factors) > 0).all()
    if not (rising and factors[-1] <= MAX_NOISE_FACTOR):
        raise QanomError(
            f"noise_factors must be 1 and other distinct numbers up to {MAX_NOISE_FACTOR}, such "
            f"as 1,3,5, not {given!r}."
        )
    return factors


@dataclass(eq=False, repr=False)
class Extrapolation(Mitigation):
    """Runs each circuit at more noise, and follows the trend back to zero noise."""

    factors: Sequence[float] = (1, 3, 5)
    fit: str = "richardson"

    def variants(self) -> Sequence[Variant]:
        """Factor 1 is the circuit as it is, so its shots serve without extrapolation too."""
        return [
            Variant({"noise_factor": factor}, native=partial(fold, factor=factor))
            if factor != 1
            else Variant()
            for factor in self.factors
        ]

    def combine(self, values: Sequence[np.ndarray]) -> np.ndarray:
        return extrapolate(self.factors, values, DEGREES[self.fit])

    def squared_bias(self, estimates: Sequence[Estimate]) -> np.ndarray | float:
        """A fit is compared with Richardson's value, and that with itself less the last factor."""
        count = len(self.factors)
        if count < 3:
            return 0.0
        each, kept = list(np.eye(count)), count - (DEGREES[self.fit] >= count - 1)
        other = extrapolate(self.factors[:kept], each[:kept], kept - 1)
        weighted = list(zip(self.combine(each) - other, estimates, strict=True))
        gap = sum(weight * estimate.value for weight, estimate in weighted)
        noise = sum((weight * estimate.stderr()) ** 2 for weight, estimate in weighted)
        # Shot noise may hide the gap to a better curve, so it is added. It only widens the gap
        # to a worse curve, so there it is subtracted.
        return gap**2 + noise if kept == count else np.maximum(gap**2 - noise, 0)


def fold(circuit: cirq.Circuit, factor: float) -> cirq.Circuit:
    """The same unitary with `factor` times the gates: C (C⁻¹ C)ⁿ, and then a fold of its end.

    A gate is undone by the same native gate between Z rotations, so it brings the same noise.

    Args:
        circuit: Native gates in moments, without the measurement.
        factor: At least 1. It is met exactly if it is odd, and otherwise to within one gate.

    Example:
        >>> import cirq
        >>> pair = cirq.LineQubit.range(2)
        >>> folded = fold(cirq.Circuit(cirq.H(pair[0]), cirq.CZ(*pair)), 3)
        >>> sum(op.gate == cirq.CZ for op in folded.all_operations())
        3
    """
    import cirq

    from qanom.devices.compilation.schedule import is_virtual

    moments = [list(moment) for moment in circuit]
    whole, rest = divmod((factor - 1) / 2, 1)
    wanted = round(rest * sum(not is_virtual(op) for op in circuit.all_operations()))
    end: list[list[cirq.Operation]] = []
    for moment in reversed(moments):
        end.insert(0, [])
        for op in reversed(moment):
            if wanted:
                end[0].append(op)
                wanted -= not is_virtual(op)
    folded = moments + (_undone(moments) + moments) * int(whole) + _undone(end) + end
    return cirq.Circuit.from_moments(*filter(None, folded))


def extrapolate(factors: Sequence[float], values: Sequence[np.ndarray], degree: int) -> np.ndarray:
    """The value at factor 0 of the least-squares polynomial through the values, entry by entry.

    Args:
        factors: The noise factors.
        values: An array for each.
        degree: The polynomial's. From one less than the number of factors on, it is Richardson's
            extrapolation.

    Example:
        >>> extrapolate([1, 3], [np.array([0.9]), np.array([0.7])], 1)
        array([1.])
    """
    powers = np.vander(np.asarray(factors, float), min(degree + 1, len(factors)), increasing=True)
    weights = np.linalg.pinv(powers)[0]
    return np.asarray(sum(weight * value for weight, value in zip(weights, values, strict=True)))


def _undone(moments: list[list[cirq.Operation]]) -> list[list[cirq.Operation]]:
    undone = []
    for moment in reversed(moments):
        inverses = list(map(_inverse, moment))
        around = [turn for _, turns in inverses for turn in turns]
        undone += [around, [op for op, _ in inverses], around]
    return undone


def _inverse(op: cirq.Operation) -> tuple[cirq.Operation, list[cirq.Operation]]:
    """A native gate, and the Z rotations to stand on each side of it."""
    import cirq

    gate = op.gate
    if isinstance(gate, cirq.ZPowGate | cirq.ZZPowGate) or cirq.is_parameterized(op):
        return op**-1, []
    matrix, qubit = matrix_of(op), op.qubits[0]
    if cirq.allclose_up_to_global_phase(matrix, matrix.conj().T):
        return op, []
    if len(op.qubits) == 1:
        first, _, last = euler_turns(gate)
        return op, [cirq.Z(qubit) ** (1 - first - last)]
    if cirq.allclose_up_to_global_phase(conjugated(matrix, "ZI"), matrix.conj().T):
        return op, [cirq.Z(qubit)]
    raise QanomError(
        f"The device has no gate that undoes {gate}, so its circuits cannot be folded. Leave out "
        "--noise-factors."
    )


class Decoupling(Mitigation):
    """Echo pulses undo the phase that a waiting qubit gathers. No plain circuit is measured."""

    def variants(self) -> Sequence[Variant]:
        return (Variant({"decoupling": True}, native=decouple),)


def decouple(circuit: cirq.Circuit) -> cirq.Circuit:
    """The circuit with a half turn about X and one about -X in each wait that they shorten.

    The pulses join layers of other pulses, so the circuit gets no deeper. They are placed so that
    the qubit waits as long flipped as unflipped, and opposite axes cancel their own over-rotation.

    Args:
        circuit: Native gates in moments of one kind each, without the measurement.

    Example:
        >>> import cirq
        >>> a, b = cirq.LineQubit.range(2)
        >>> busy = [cirq.Moment(cirq.H(b))] * 6
        >>> echoed = decouple(cirq.Circuit(cirq.Moment(cirq.H(a)), busy, cirq.Moment(cirq.H(a))))
        >>> [number for number, moment in enumerate(echoed) if a in moment.qubits]
        [0, 2, 5, 7]
    """
    import cirq

    from qanom.devices.compilation.schedule import is_virtual

    moments = [list(moment) for moment in circuit]
    widths = [max((len(op.qubits) for op in m if not is_virtual(op)), default=0) for m in moments]
    for qubit in sorted(circuit.all_qubits()):
        # Before its first gate and after its last, a phase changes no outcome.
        busy = [number for number, moment in enumerate(circuit) if qubit in moment.qubits]
        for start, stop in pairwise(busy):
            wait = [number for number in range(start + 1, stop) if widths[number]]
            for part in np.array_split(wait, len(wait) // _LONGEST_ECHO + 1):
                for axis, place in enumerate(_echo([widths[number] == 1 for number in part])):
                    moments[part[place]].append(pulse(1, axis).on(qubit))
    return cirq.Circuit.from_moments(*moments)


def _echo(takes_pulse: Sequence[bool]) -> tuple[int, ...]:
    """The two layers of a wait that get a pulse, or none if they would not halve its phase."""
    length = len(takes_pulse)

    def left(pair: tuple[int, int]) -> tuple[int, int]:
        flipped = pair[1] - pair[0] - 1
        return abs(length - 2 - 2 * flipped), abs(sum(pair) - length + 1)

    best = min(combinations(np.flatnonzero(takes_pulse).tolist(), 2), key=left, default=None)
    return best if best and length > 2 and 2 * left(best)[0] <= length else ()

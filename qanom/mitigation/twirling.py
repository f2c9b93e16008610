"""Pauli twirling, which turns the coherent errors of gates into stochastic ones.

A twirl runs the circuit in a frame of Paulis that changes from gate to gate. A quarter turn about X
absorbs an X on either side as two Z rotations, so the frames cost no pulse: they are values of the
Z rotations in one compiled template.

Each bit of a frame is a Walsh function of the twirl's number, and the bits at one gate are chosen
to be independent. Errors then cancel exactly to first order, where random twirls would leave
1 / √N of them. Twirl 0 is the circuit as it was.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from qanom.core.identity import mix
from qanom.mitigation.pulses import conjugated, euler_turns, matrix_of, pulse
from qanom.records import Block

if TYPE_CHECKING:
    import cirq

# How much each Pauli error of a gate matters, by the bits (x, x', z, z') that flip its sign.
# Errors of one qubit are the most common, and then ZZ, XX and YY.
_ERRORS = np.array(list(product((0, 1), repeat=4))[1:])
_LOCAL = ~_ERRORS[:, 0::2].any(axis=1) | ~_ERRORS[:, 1::2].any(axis=1)
_ALIKE = (_ERRORS[:, 0::2] == _ERRORS[:, 1::2]).all(axis=1)
_WEIGHTS = 1 + 15 * _LOCAL + 3 * _ALIKE

# A bit of a frame is named by a tuple. This one is always 0.
_NO_BIT = ("none",)


def twirl(circuit: cirq.Circuit, count: int) -> cirq.Circuit:
    """The circuit with Z rotations whose symbols make each of `count` twirls of it.

    Args:
        circuit: Native gates in moments, without the measurement. Symbols drive Z and ZZ only.
        count: The number of twirls. In twirl t, the symbol `w5` is the parity of `t & 5`.

    Example:
        >>> import cirq
        >>> a, b = cirq.LineQubit.range(2)
        >>> plain = cirq.Circuit(cirq.H.on_each(a, b), cirq.CZ(a, b), cirq.H.on_each(a, b))
        >>> twirled = twirl(plain, 16)
        >>> sum(not isinstance(op.gate, cirq.ZPowGate) for op in twirled.all_operations())
        5
    """
    import cirq
    import sympy

    moments = [part for moment in circuit for part in _in_quarter_turns(moment)]
    masks = _choose_masks(*_frame_bits(moments), count)
    stretch: defaultdict[cirq.Qid, int] = defaultdict(int)
    # The Z rotation that each qubit owes: an expression, and a half turn where a mask is odd.
    turns: defaultdict[cirq.Qid, Any] = defaultdict(int)
    flips: defaultdict[cirq.Qid, int] = defaultdict(int)

    def bit(mask: int) -> Any:
        return sympy.Symbol(f"w{mask}") if mask else 0

    def x_mask(qubit: cirq.Qid) -> int:
        return masks["x", qubit, stretch[qubit]]

    def mirrored(qubit: cirq.Qid, turn: float) -> None:
        """Under an X, a Z rotation that is part of a pulse must run backward."""
        if abs(2 * turn - round(2 * turn)) > 1e-9:
            turns[qubit] -= 2 * turn * bit(x_mask(qubit))
        elif round(2 * turn) % 2:
            flips[qubit] ^= x_mask(qubit)

    def paid(qubit: cirq.Qid) -> list[cirq.Operation]:
        turn = turns.pop(qubit, 0) + bit(flips.pop(qubit, 0))
        return [] if turn == 0 else [cirq.Z(qubit) ** turn]

    twirled = []
    for number, moment in enumerate(moments):
        before, gates = [], []
        for op in moment:
            qubit = op.qubits[0]
            if isinstance(op.gate, cirq.ZPowGate):
                turns[qubit] += (1 - 2 * bit(x_mask(qubit))) * op.gate.exponent
                continue
            gates.append(op)
            if len(op.qubits) == 2:
                for own, other in (op.qubits, op.qubits[::-1]):
                    flips[own] ^= masks["z", own, number]
                    before += paid(own)
                    flips[own] = masks["z", own, number] ^ (op.gate == cirq.CZ) * x_mask(other)
                continue
            first, _, last = euler_turns(op.gate)
            mirrored(qubit, first)
            change = x_mask(qubit)
            stretch[qubit] += _is_quarter_turn(op)
            change ^= x_mask(qubit)
            flips[qubit] ^= change
            before += paid(qubit)
            flips[qubit] = change
            mirrored(qubit, last)
        twirled += [before, gates]
    # A half turn about Z changes no outcome, and averages out a tilt of the readout's axis.
    for qubit in stretch:
        flips[qubit] ^= masks["z", qubit, len(moments)]
    twirled.append([op for qubit in sorted(circuit.all_qubits()) for op in paid(qubit)])
    return cirq.Circuit.from_moments(*filter(None, twirled))


def pool(block: Block, count: int) -> Iterator[Block]:
    """One block for each twirl, labelled as the plain circuit's, so that estimators add them up.

    Args:
        block: Stored shots, in which setting s under twirl t stands at `s * count + t`.
        count: The number of twirls.

    Example:
        >>> from qanom.measurements import Counts
        >>> shots = Counts("tally", np.array([[[3], [4]]]), np.array([[5, 5]]), 1)
        >>> [part.settings for part in pool(Block(np.arange(1), np.arange(2), shots), 2)]
        [array([0]), array([0])]
    """
    settings, twirls = np.divmod(block.settings, count)
    for number in np.unique(twirls):
        own = np.flatnonzero(twirls == number)
        shots = block.shots.take(slice(None), own)
        response = block.response and (block.response[0], block.response[1][own])
        yield replace(block, settings=settings[own], shots=shots, response=response)


def _is_quarter_turn(op: cirq.Operation) -> bool:
    return abs(euler_turns(op.gate)[1] - 0.5) < 1e-9


def _is_pulse(op: cirq.Operation) -> bool:
    import cirq

    return len(op.qubits) == 1 and not isinstance(op.gate, cirq.ZPowGate)


def _in_quarter_turns(moment: cirq.Moment) -> list[list[cirq.Operation]]:
    """Moments in which every pulse is a quarter turn or a half turn."""
    import cirq

    parts: list[list[cirq.Operation]] = [[], [], [], [], []]
    for op in moment:
        first, tilt, last = euler_turns(op.gate) if _is_pulse(op) else (0, 0, 0)
        if abs(2 * tilt - round(2 * tilt)) < 1e-9:
            parts[1].append(op)
            continue
        gates = cirq.Z**first, pulse(0.5, -0.5), cirq.Z**tilt, pulse(0.5, 0.5), cirq.Z**last
        for part, gate in zip(parts, gates, strict=True):
            part.append(gate.on(*op.qubits))
    return [part for part in parts if part]


def _frame_bits(moments: list[list[cirq.Operation]]) -> tuple[list[list[Any]], Any]:
    """The bits (x, x', z, z') at each gate and readout, and which bits must be equal.

    A qubit's X bit lasts from one quarter turn to the next, and is 0 at both ends of the circuit.
    """
    import cirq
    from networkx.utils import UnionFind

    gates: list[list[Any]] = []
    equal = UnionFind()
    stretch: defaultdict[cirq.Qid, int] = defaultdict(int)
    for number, moment in enumerate(moments):
        for op in moment:
            if _is_pulse(op) and _is_quarter_turn(op):
                # Its own over-rotation changes sign wherever the X bit changes.
                (qubit,) = op.qubits
                stretch[qubit] += 1
                sides = [("x", qubit, stretch[qubit] - back) for back in (1, 0)]
                gates.append([*sides, _NO_BIT, _NO_BIT])
            elif len(op.qubits) == 2:
                x = [("x", qubit, stretch[qubit]) for qubit in op.qubits]
                z = [("z", qubit, number) for qubit in op.qubits]
                gates.append(x + z)
                # Another gate than CZ is twirled by the Paulis that commute with it.
                for pauli, bits in (("X", x), ("Z", z)) if op.gate != cirq.CZ else ():
                    if not _commutes(op, pauli * 2):
                        equal.union(_NO_BIT, *bits)
                    elif not _commutes(op, pauli + "I"):
                        equal.union(*bits)
    for qubit, last in stretch.items():
        equal.union(_NO_BIT, ("x", qubit, 0), ("x", qubit, last))
        gates.append([_NO_BIT, _NO_BIT, ("z", qubit, len(moments)), _NO_BIT])
    return gates, equal


def _commutes(op: cirq.Operation, paulis: str) -> bool:
    matrix = matrix_of(op)
    return np.allclose(conjugated(matrix, paulis), matrix)


def _choose_masks(gates: list[list[Any]], equal: Any, count: int) -> defaultdict[Any, int]:
    """For each bit in turn, the mask that leaves the least of its gates' errors."""
    masks = np.arange(1 << (count - 1).bit_length())
    odd = np.bitwise_count(masks[:, None] & np.arange(count)) % 2
    left = (1 - 2 * odd.mean(axis=1)) ** 2
    sets = [[equal[bit] for bit in bits] for bits in gates]
    gates_of = defaultdict(list)
    for place in ((0, 1), (2, 3)):
        for bits in sets:
            for bit in dict.fromkeys(bits[index] for index in place):
                gates_of[bit].append(bits)
    chosen = {equal[_NO_BIT]: 0}
    for number, (bit, own) in enumerate(gates_of.items()):
        if bit in chosen:
            continue
        cost = 1e-6 * (mix(number, masks) / 2.0**64)
        for bits in own:
            is_this = np.array([other == bit for other in bits])
            is_open = np.array([other not in chosen for other in bits]) & ~is_this
            errors = (_ERRORS @ is_this % 2 == 1) & (_ERRORS @ is_open == 0)
            known = np.bitwise_xor.reduce(_ERRORS[errors] * [chosen.get(b, 0) for b in bits], 1)
            cost = cost + left[masks[:, None] ^ known] @ _WEIGHTS[errors]
        chosen[bit] = int(np.argmin(cost))
    return defaultdict(int, {bit: chosen.get(equal[bit], 0) for bits in gates for bit in bits})

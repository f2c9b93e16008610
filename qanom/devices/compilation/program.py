"""A compiled template: native gates, their places on the chip, and the values of their symbols."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cirq
import numpy as np
import sympy

from qanom.devices.calibration.snapshot import qubit_name
from qanom.devices.compilation.native_gates import with_native_pulses
from qanom.devices.compilation.schedule import physical_moments
from qanom.records import MEASUREMENT_KEY, Job, Template, slots_of, symbol_names


@dataclass(frozen=True, eq=False)
class Program:
    """A template in native gates, and the qubits that it runs on.

    `gates` act on sites, which are line qubits, and each lane maps the sites to qubits of the chip.
    A swept gate's exponent or axis is one of `symbols`, and stands for one of `expressions`.
    """

    template: Template
    gates: cirq.Circuit
    expressions: Sequence[sympy.Expr]
    # The site of each measured qubit, in the template's order.
    measured: Sequence[int]
    lanes: Sequence[Sequence[cirq.Qid]] = ()
    fidelities: Sequence[float | None] = ()
    one_gate_a_moment: bool = False
    # A gate set that has no gate to sweep. Only `bound` circuits are then native to it.
    finishing: cirq.CompilationTargetGateset | None = None

    @property
    def key(self) -> str:
        return self.template.key

    @property
    def symbols(self) -> tuple[str, ...]:
        return symbol_names("t", len(self.expressions))

    @property
    def swept_symbols(self) -> list[str]:
        """The symbols of `circuit`, and the columns of `sweep_table`."""
        return list(symbol_names("t", len(self.lanes) * len(self.expressions)))

    def measured_qubits(self, lane: int) -> list[cirq.Qid]:
        return [self.lanes[lane][site] for site in self.measured]

    def lane_circuit(self, lane: int) -> cirq.Circuit:
        """One lane alone, with `symbols`."""
        return self._placed(self.gates, lane) + _measurement(self.measured_qubits(lane))

    @cached_property
    def circuit(self) -> cirq.Circuit:
        """All lanes side by side, under one measurement: what a device receives."""
        width, parts, measured = len(self.expressions), [], []
        for lane in range(len(self.lanes)):
            own = map(sympy.Symbol, self.swept_symbols[lane * width : (lane + 1) * width])
            renamed = cirq.resolve_parameters_once(
                self.gates, dict(zip(self.symbols, own, strict=True))
            )
            parts.append(self._placed(renamed, lane))
            measured += self.measured_qubits(lane)
        gates = cirq.Circuit.zip(*parts)
        if self.one_gate_a_moment:
            gates = cirq.Circuit.from_moments(*gates.all_operations())
        return gates + _measurement(measured)

    def bound(self, values: np.ndarray) -> cirq.Circuit:
        """`circuit` with a row of `sweep_table` in place of its symbols."""
        resolver = dict(zip(self.swept_symbols, values.tolist(), strict=True))
        circuit = cirq.resolve_parameters_once(self.circuit, resolver)
        return with_native_pulses(circuit, self.finishing) if self.finishing else circuit

    def example(self) -> cirq.Circuit:
        """`circuit` with generic values, at which none of its gates vanishes."""
        return self.bound(np.full(len(self.swept_symbols), 0.3))

    def turns(self, job: Job, items: Any) -> list[np.ndarray]:
        """Each symbol's values, in half turns. They broadcast to (item, setting)."""
        sides = [side[items] for side in (job.left, job.right) if side is not None]
        columns = [column[:, None] for side in sides for column in job.points[side].T]
        twirls = np.zeros((1, 1), int) if job.twirls is None else job.twirls
        twirls = twirls[items] if len(twirls) > 1 else twirls
        frames = np.bitwise_count(self._twirl_masks[:, None, None] & twirls) % 2.0
        values = self._evaluate(*columns, *job.settings.T[:, None, :], *frames)
        # Engine and qsim hold float32, so whole periods are taken off here.
        return [value - 2 * np.rint(value / 2) for value in map(np.atleast_2d, values)]

    def lane_table(self, job: Job, items: np.ndarray) -> np.ndarray:
        """One row a circuit, item-major, with a column for each of `symbols`."""
        shape = (len(items), job.shape[1])
        return np.column_stack([np.broadcast_to(t, shape).ravel() for t in self.turns(job, items)])

    def sweep_table(self, job: Job) -> np.ndarray:
        """The values of all lanes, a row for each run. An idle lane repeats the job's last item."""
        lanes = job.lanes_among(len(self.lanes))
        slots = slots_of(lanes)
        items = np.full((len(self.lanes), slots.max() + 1), job.shape[0] - 1)
        items[lanes, slots] = np.arange(job.shape[0])
        return np.hstack([self.lane_table(job, of_lane) for of_lane in items])

    def details(self) -> dict[str, Any]:
        """Each lane's qubits, and the measured ones in the order of an outcome's bits."""
        lanes = range(len(self.lanes))
        return {
            "placement": [list(map(qubit_name, qubits)) for qubits in self.lanes],
            "measured": [list(map(qubit_name, self.measured_qubits(lane))) for lane in lanes],
        }

    def forecast(self) -> dict[str, Any]:
        """Of one circuit. Depth leaves out Z rotations, and fidelity is the mean over lanes."""
        facts = {
            "two_qubit_gates": sum(len(op.qubits) == 2 for op in self.gates.all_operations()),
            "depth": len(physical_moments(self.gates)) + 1,
            "qubits": [qubit_name(qubit) for qubits in self.lanes for qubit in qubits],
        }
        known = [fidelity for fidelity in self.fidelities if fidelity is not None]
        facts |= {"lanes": len(self.lanes)} if len(self.lanes) > 1 else {}
        return facts | ({"fidelity": float(np.mean(known))} if known else {})

    @cached_property
    def _evaluate(self) -> Callable[..., list[np.ndarray]]:
        names = (*self.template.symbols, *(f"w{mask}" for mask in self._twirl_masks))
        return sympy.lambdify(sympy.symbols(names), list(self.expressions))

    @property
    def _twirl_masks(self) -> np.ndarray:
        """In twirl t, the symbol `w5` is the parity of `t & 5`."""
        return np.arange(1, 1 << (self.template.n_twirls - 1).bit_length())

    def _placed(self, gates: cirq.Circuit, lane: int) -> cirq.Circuit:
        sites = cirq.LineQubit.range(len(self.lanes[lane]))
        return gates.transform_qubits(dict(zip(sites, self.lanes[lane], strict=True)))


def _measurement(qubits: Sequence[cirq.Qid]) -> cirq.Circuit:
    return cirq.Circuit(cirq.measure(*qubits, key=MEASUREMENT_KEY))

"""Google's qsim simulator."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from qanom.backends.base import Backend
from qanom.core.identity import mix
from qanom.core.limits import check_simulable
from qanom.core.native import thread_count
from qanom.devices.simulation.sampling import draw, shots_of
from qanom.errors import QanomError
from qanom.measurements.packed import outcome_dtype
from qanom.records import MEASUREMENT_KEY, Form, Job, Result, Template

if TYPE_CHECKING:
    import cirq

_MOMENTS_KEPT = 20_000


def qsim_is_installed() -> bool:
    return importlib.util.find_spec("qsimcirq") is not None


@dataclass(frozen=True)
class QsimTrajectories:
    """A noisy circuit with all its qubits at once. Without qsimcirq, Cirq's simulator runs it."""

    circuit: cirq.AbstractCircuit
    symbols: Sequence[str]

    def shots(
        self, table: np.ndarray, seeds: np.ndarray, n_shots: int, first_shot: int
    ) -> np.ndarray:
        """Packed bits (circuit, shot, byte), for rows of the symbols' values."""
        packed, n_qubits = [], len(self.circuit.all_qubits())
        short_seeds = (mix(seeds, first_shot) >> np.uint64(32)).tolist()
        circuits = _resolved(self.circuit, self.symbols, table)
        for circuit, seed in zip(circuits, short_seeds, strict=True):
            result = _simulator(seed, n_qubits).run(circuit, repetitions=n_shots)
            packed.append(np.packbits(result.measurements[MEASUREMENT_KEY], axis=1))
        return np.array(packed)


def _resolved(
    circuit: cirq.AbstractCircuit, symbols: Sequence[str], table: np.ndarray
) -> Iterator[cirq.Circuit]:
    """Resolving costs half as much as simulating, so circuits share the moments that they can."""
    import cirq

    moments, column_of = list(circuit), {name: column for column, name in enumerate(symbols)}
    names = [sorted(cirq.parameter_names(moment)) for moment in moments]
    columns = [[column_of[name] for name in own] for own in names]

    @lru_cache(_MOMENTS_KEPT)
    def resolve(index: int, values: tuple[float, ...]) -> cirq.Moment:
        return cirq.resolve_parameters(moments[index], dict(zip(names[index], values, strict=True)))

    for row in table.tolist():
        values = (tuple(row[column] for column in own) for own in columns)
        yield cirq.Circuit.from_moments(*map(resolve, range(len(moments)), values))


def _simulator(seed: int, n_qubits: int) -> Any:
    import cirq

    if not qsim_is_installed():
        return cirq.Simulator(seed=seed)
    import qsimcirq

    threads = thread_count() if n_qubits > 16 else 1
    return qsimcirq.QSimSimulator(qsimcirq.QSimOptions(cpu_threads=threads), seed=seed)


class QsimBackend(Backend):
    """Evolves each circuit on qsim, without noise, and draws the shots from its state.

    qsimcirq's own sampling spends longer on each shot, in Python, than qsim does on the circuit.

    Example:
        >>> QsimBackend().identity()
        {'name': 'qsim'}
    """

    name = "qsim"

    def identity(self) -> dict[str, Any]:
        return {"name": self.name}

    def check(self, template: Template, shots: int, form: Form) -> None:
        if not qsim_is_installed():
            raise QanomError(
                "The qsim backend needs qsimcirq, which is not installed and has no wheel for "
                "some platforms. The statevector backend runs everywhere."
            )
        check_simulable(template.n_qubits)

    def max_circuits(self, template: Template, shots: int, form: Form) -> int:
        return min(2000, super().max_circuits(template, shots, form))

    def run(self, job: Job) -> Result:
        outcomes = np.empty((job.seeds.size, job.shots), outcome_dtype(job.template.n_measured))
        for row, shares, seed in zip(outcomes, _probabilities(job), job.seeds.ravel(), strict=True):
            row[:] = draw(shares[None], np.array([seed]), job.shots, job.first_shot)[0]
        return Result(shots_of(outcomes, job), ordered=True)


def _probabilities(job: Job) -> Iterator[np.ndarray]:
    """Of each circuit in turn. Successive ones with the same left point share its state."""
    import cirq

    template, table = job.template, job.parameter_table()
    *gates, (measurement,) = template.circuit
    qubits: list[cirq.Qid] = [*cirq.LineQubit.range(template.n_qubits)]
    measured = list(map(qubits.index, measurement.qubits))
    order = measured + sorted(set(range(len(qubits))) - set(measured))
    on_left = [all(name.startswith("x") for name in cirq.parameter_names(m)) for m in gates]
    cut = [*on_left, False].index(False)
    # qsim leaves out a qubit that no gate touches.
    idle = cirq.Moment(cirq.IdentityGate(1).on_each(qubits))
    prefixes, suffixes = (
        _resolved(cirq.Circuit.from_moments(idle, *part), template.symbols, rows)
        for part, rows in ((gates[:cut], table[:: job.shape[1]]), (gates[cut:], table))
    )
    simulator, previous = _simulator(0, len(qubits)), None
    for left, prefix in zip(job.left, prefixes, strict=True):
        if left != previous:
            previous, shared = left, simulator.simulate(prefix).final_state_vector
        for suffix in islice(suffixes, job.shape[1]):
            state = simulator.simulate(suffix, initial_state=shared.copy()).final_state_vector
            weights = np.abs(state.astype(complex)).reshape([2] * len(qubits)).transpose(order) ** 2
            yield weights.reshape(1 << len(measured), -1).sum(axis=1)

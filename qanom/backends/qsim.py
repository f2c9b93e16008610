"""Google's qsim simulator."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from qanom.backends.base import Backend
from qanom.errors import QanomError
from qanom.identity import mix
from qanom.limits import check_simulable
from qanom.native import thread_count
from qanom.records import MEASUREMENT_KEY, Form, Job, Result, Shots, Template, outcome_dtype

if TYPE_CHECKING:
    import cirq


def qsim_is_installed() -> bool:
    return importlib.util.find_spec("qsimcirq") is not None


def run_on_qsim(
    circuit: cirq.AbstractCircuit,
    symbols: Sequence[str],
    parameter_table: np.ndarray,
    seeds: np.ndarray,
    shots: int,
    first_shot: int,
    n_measured: int,
) -> np.ndarray:
    """Outcomes (circuit, shot), each circuit under its own seed. Noiseless ones come sorted.

    Where qsimcirq has no wheel, Cirq's own simulator stands in.
    """
    import cirq

    outcomes = np.empty((len(seeds), shots), outcome_dtype(n_measured))
    weights = 1 << np.arange(n_measured, dtype=np.uint64)[::-1]
    short_seeds = (mix(seeds, first_shot) >> np.uint64(32)).tolist()
    for index, (values, seed) in enumerate(zip(parameter_table.tolist(), short_seeds, strict=True)):
        resolver = cirq.ParamResolver(dict(zip(symbols, values, strict=True)))
        result = _simulator(seed, len(circuit.all_qubits())).run(circuit, resolver, shots)
        outcomes[index] = result.measurements[MEASUREMENT_KEY].astype(np.uint64) @ weights
    return outcomes


def _simulator(seed: int, n_qubits: int) -> Any:
    import cirq

    if not qsim_is_installed():
        return cirq.Simulator(seed=seed)
    import qsimcirq

    threads = thread_count() if n_qubits > 16 else 1
    return qsimcirq.QSimSimulator(qsimcirq.QSimOptions(cpu_threads=threads), seed=seed)


class QsimBackend(Backend):
    """Samples each circuit on qsim, without noise."""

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
        template = job.template
        outcomes = run_on_qsim(
            template.circuit,
            template.symbols,
            job.parameter_table(),
            job.seeds.ravel(),
            job.shots,
            job.first_shot,
            template.n_measured,
        )
        data = outcomes.reshape(*job.shape, -1)
        return Result(Shots("outcomes", data, np.full(job.shape, job.shots)), ordered=False)

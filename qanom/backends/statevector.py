"""The default backend: the fast, noiseless simulator."""

import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from qanom.backends.base import SEGMENT_BYTES, Backend
from qanom.backends.bell import draw_bell
from qanom.backends.qsim import QsimBackend
from qanom.backends.sampling import draw, draw_counts, shots_of
from qanom.limits import check_simulable
from qanom.measurements import Counts
from qanom.native import thread_count
from qanom.protocols.swap import BellLaw
from qanom.records import FidelityLaw, Form, Job, Result, Template
from qanom.simulation import simulator
from qanom.simulation.fidelity import pair_fidelities
from qanom.simulation.lowering import lower

# A binomial draw costs about as much as this many single shots.
_SHOTS_PER_BINOMIAL = 24
# Amplitudes to update in one job: about half a minute's work, which a crash may lose.
_WORK_PER_JOB = 1 << 30
_WIDEST_AHEAD = 13


class StatevectorBackend(Backend):
    """Interprets the template in batches and samples real bitstrings from its probabilities.

    A circuit with a gate that the interpreter lacks runs on qsim.

    Example:
        >>> from qanom import QuantumKernel
        >>> QuantumKernel(protocol="inversion", backend=StatevectorBackend())([0.3], [0.3])
        1.0
    """

    name = "statevector"
    interprets = True

    def identity(self) -> dict[str, Any]:
        return {"name": self.name}

    def check(self, template: Template, shots: int, form: Form) -> None:
        through_fidelity = template.law and (form == "tally" or template.n_measured == 1)
        simulated = template.law.preparation if template.law and through_fidelity else template
        check_simulable((simulated if lower(template) else template).n_qubits)

    def max_circuits(self, template: Template, shots: int, form: Form) -> int:
        if lower(template) is None:
            return QsimBackend().max_circuits(template, shots, form)
        if template.law and form == "tally":
            return SEGMENT_BYTES // 16
        if form != "outcomes" and _draws_counts(template, shots):
            shots = 4 << template.n_measured
        by_size = super().max_circuits(template, shots, form)
        if template.law and template.n_measured == 1:
            return by_size
        return min(by_size, _WORK_PER_JOB >> template.n_qubits)

    def probabilities(self, job: Job) -> Iterator[tuple[slice, np.ndarray]]:
        """Exact outcome probabilities, for one slice of the job's circuits after another."""
        template, lowered = job.template, lower(job.template)
        assert lowered is not None
        if template.law and template.n_measured == 1:
            # The one bit is the tally, so the wide register need not be simulated.
            yield slice(None), _hit_probabilities(template.law, job)
        else:
            yield from simulator.probabilities(lowered, job)

    def max_in_flight(self) -> int:
        """While one job's bitstrings are stored, the next job's are drawn."""
        return super().max_in_flight() if self.scarce or thread_count() == 1 else 2

    def _start(self, job: Job) -> Future[Result]:
        # Only a short job goes ahead, because Ctrl-C has to wait for it.
        short = job.form == "outcomes" and job.template.n_qubits <= _WIDEST_AHEAD
        if self.max_in_flight() != 2 or not (short and lower(job.template)):
            return super()._start(job)
        return _drawer(os.getpid()).submit(self.run, job)

    def run(self, job: Job) -> Result:
        template, seeds = job.template, job.seeds.ravel()
        if lower(template) is None:
            return QsimBackend().run(job)
        counts, numbers = np.full(job.shape, job.shots), (job.shots, job.first_shot)
        if template.law and job.form == "tally":
            hits = draw_counts(_hit_probabilities(template.law, job), seeds, *numbers)[:, :1]
            return Result(
                Counts("tally", hits.reshape(*job.shape, 1), counts, template.n_measured), True
            )
        if isinstance(template.law, BellLaw):
            return Result(shots_of(draw_bell(template.law.preparation, job), job), True)
        counted = job.form != "outcomes" and _draws_counts(template, job.shots)
        sample = draw_counts if counted else draw
        parts = [sample(shares, seeds[part], *numbers) for part, shares in self.probabilities(job)]
        data = (parts[0] if len(parts) == 1 else np.concatenate(parts)).reshape(*job.shape, -1)
        shots = (
            Counts("histogram", data, counts, template.n_measured)
            if counted
            else shots_of(data, job)
        )
        return Result(shots, ordered=True)


@cache
def _drawer(process: int) -> ThreadPoolExecutor:
    """One for each process, since a thread does not survive a fork."""
    return ThreadPoolExecutor(1)


def _draws_counts(template: Template, shots: int) -> bool:
    return template.n_measured <= 16 and shots >= _SHOTS_PER_BINOMIAL << template.n_measured


def _hit_probabilities(law: FidelityLaw, job: Job) -> np.ndarray:
    assert job.right is not None
    fidelity = pair_fidelities(law.preparation, job.points, job.left, job.right)
    # Rounding hides the last bits of a matrix product, which depend on its shape.
    hit = np.round(law.offset + law.slope * fidelity, 12)
    return np.column_stack([hit, 1 - hit])

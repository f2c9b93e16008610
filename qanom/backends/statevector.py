"""The default backend: the fast, noiseless simulator."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import cache, partial
from typing import Any, Literal

import numpy as np

from qanom.backends.base import SEGMENT_BYTES, Backend
from qanom.backends.qsim import QsimBackend
from qanom.core.native import thread_count
from qanom.devices.simulation import simulator
from qanom.devices.simulation.fidelity import pair_fidelities
from qanom.devices.simulation.ideal import IdealSimulator, lowered_for_mps
from qanom.devices.simulation.lowering import lower
from qanom.devices.simulation.mps import DEFAULT_BOND, BondLimit
from qanom.devices.simulation.sampling import draw, draw_bell, draw_counts, shots_of
from qanom.measurements import Counts
from qanom.protocols.swap import BellLaw
from qanom.records import Form, Job, Result, Shots, Template

# A binomial draw costs about as much as this many single shots.
_SHOTS_PER_BINOMIAL = 24
# Amplitudes to update in one job: about half a minute's work, which a crash may lose.
_WORK_PER_JOB = 1 << 30
_WIDEST_AHEAD = 13

_Method = Literal["qsim", "tally", "mps", "bell", "histogram", "outcomes"]


class StatevectorBackend(Backend):
    """Interprets the template in batches and samples real bitstrings from its probabilities.

    A circuit with a gate that the interpreter lacks runs on qsim. A wide one runs as a matrix
    product state, if that is faster or no state vector fits.

    Args:
        max_bond: The largest bond of such a state. A circuit that needs more is refused.
        max_discarded: Above 0, it is cut to that bond instead, if it loses at most this weight.

    Example:
        >>> from qanom import QuantumKernel
        >>> QuantumKernel(protocol="inversion", backend=StatevectorBackend())([0.3], [0.3])
        1.0
    """

    name = "statevector"
    interprets = True
    queues = False

    always_mps = False
    limit = BondLimit()

    def __init__(self, max_bond: int = DEFAULT_BOND, max_discarded: float = 0.0) -> None:
        self.limit = BondLimit(max_bond, max_discarded)

    def identity(self) -> dict[str, Any]:
        return {"name": self.name} | (asdict(self.limit) if self.limit.max_discarded else {})

    def ideal_simulator(self) -> IdealSimulator:
        return IdealSimulator(self.limit, self.always_mps)

    def check(self, template: Template, shots: int, form: Form) -> None:
        if template.law and (form == "tally" or _reads_one_bit(template)) and lower(template):
            template = template.law.preparation
        self.ideal_simulator().check(template)

    def _method(self, template: Template, shots: int, form: Form) -> _Method:
        """How a job's shots are drawn."""
        if lower(template) is None:
            return "qsim"
        if template.law and form == "tally":
            return "tally"
        if not _reads_one_bit(template) and self.ideal_simulator().takes_mps(template):
            return "mps"
        if isinstance(template.law, BellLaw):
            return "bell"
        many = template.n_measured <= 16 and shots >= _SHOTS_PER_BINOMIAL << template.n_measured
        return "histogram" if many and form != "outcomes" else "outcomes"

    def max_circuits(self, template: Template, shots: int, form: Form) -> int:
        method, work = self._method(template, shots, form), 1 << template.n_qubits
        if method == "qsim":
            return QsimBackend().max_circuits(template, shots, form)
        if method == "tally":
            return SEGMENT_BYTES // 16
        if method == "histogram":
            shots = 4 << template.n_measured  # as many as take a histogram's room
        elif method == "mps":
            work = max(1, shots * self.limit.state_bytes(lowered_for_mps(template)) // 1000)
        by_size = super().max_circuits(template, shots, form)
        return by_size if _reads_one_bit(template) else max(1, min(by_size, _WORK_PER_JOB // work))

    def probabilities(
        self, job: Job, ideal: IdealSimulator | None = None
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Exact outcome probabilities, for one slice of the job's circuits after another."""
        template, lowered = job.template, lower(job.template)
        assert lowered is not None
        if _reads_one_bit(template):
            yield slice(None), _hit_probabilities(job, ideal or self.ideal_simulator())
        else:
            yield from simulator.probabilities(lowered, job)

    def max_in_flight(self) -> int:
        return 2 if self._works_ahead else super().max_in_flight()

    def submit(self, job: Job) -> Any:
        # Only a short job goes ahead, because Ctrl-C has to wait for it.
        short = job.form == "outcomes" and job.template.n_qubits <= _WIDEST_AHEAD
        if self._works_ahead and short and lower(job.template):
            return _drawer(os.getpid()).submit(self.run, job)
        return super().submit(job)

    @property
    def _works_ahead(self) -> bool:
        """Whether the next job's bitstrings are drawn while one job's are stored."""
        return not self.scarce and self.cluster is None and thread_count() > 1

    def run(self, job: Job) -> Result:
        if (method := self._method(job.template, job.shots, job.form)) == "qsim":
            return QsimBackend().run(job)
        shots = self._shots(job, method, ideal := self.ideal_simulator())
        details = {"discarded_weight": ideal.discarded} if ideal.discarded else {}
        return Result(shots, True, details)

    def _shots(self, job: Job, method: _Method, ideal: IdealSimulator) -> Shots:
        if method == "mps":
            return ideal.mps_shots(job)
        if method == "bell":
            return shots_of(draw_bell(job), job)
        seeds, numbers = job.seeds.ravel(), (job.shots, job.first_shot)
        if method == "tally":
            data = draw_counts(_hit_probabilities(job, ideal), seeds, *numbers)[:, :1]
        else:
            sample = draw if method == "outcomes" else draw_counts
            batches = self.probabilities(job, ideal)
            parts = [sample(shares, seeds[part], *numbers) for part, shares in batches]
            data = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if method == "outcomes":
            return shots_of(data, job)
        assert method != "qsim"
        counts = np.full(job.shape, job.shots)
        return Counts(method, data.reshape(*job.shape, -1), counts, job.template.n_measured)


@cache
def _drawer(process: int) -> ThreadPoolExecutor:
    """One for each process, since a thread does not survive a fork."""
    return ThreadPoolExecutor(1)


def _reads_one_bit(template: Template) -> bool:
    """Whether it measures one bit that follows from a fidelity, as the swap test does."""
    return template.law is not None and template.n_measured == 1


def _hit_probabilities(job: Job, ideal: IdealSimulator) -> np.ndarray:
    """For each pair, the chances that a shot counts for its tally, and that it does not."""
    law = job.template.law
    assert law is not None and job.right is not None
    fidelity = pair_fidelities(
        partial(ideal.fidelities, law.preparation, job.points), job.left, job.right
    )
    # Rounding hides the last bits of a matrix product, which depend on its shape.
    hit = np.round(law.offset + law.slope * fidelity, 12)
    return np.column_stack([hit, 1 - hit])

"""The default backend: the fast, noiseless simulator."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import cache, partial
from typing import Any

import numpy as np

from qanom.backends.base import SEGMENT_BYTES, Backend
from qanom.backends.bell import draw_bell
from qanom.backends.qsim import QsimBackend
from qanom.backends.sampling import draw, draw_counts, shots_of
from qanom.measurements import Counts
from qanom.native import thread_count
from qanom.protocols.swap import BellLaw
from qanom.records import FidelityLaw, Form, Job, Result, Shots, Template
from qanom.simulation import simulator
from qanom.simulation.engines import Engine
from qanom.simulation.fidelity import pair_fidelities
from qanom.simulation.lowering import lower
from qanom.simulation.mps import DEFAULT_BOND, BondLimit

# A binomial draw costs about as much as this many single shots.
_SHOTS_PER_BINOMIAL = 24
# Amplitudes to update in one job: about half a minute's work, which a crash may lose.
_WORK_PER_JOB = 1 << 30
_WIDEST_AHEAD = 13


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

    def engine(self) -> Engine:
        return Engine(self.limit, self.always_mps)

    def check(self, template: Template, shots: int, form: Form) -> None:
        through_fidelity = _through_fidelity(template, form) and lower(template)
        self.engine().check(template.law.preparation if through_fidelity else template)  # type: ignore[union-attr]

    def max_circuits(self, template: Template, shots: int, form: Form) -> int:
        if (lowered := lower(template)) is None:
            return QsimBackend().max_circuits(template, shots, form)
        if template.law and form == "tally":
            return SEGMENT_BYTES // 16
        takes_mps = not _through_fidelity(template, form) and self.engine().takes_mps(template)
        if form != "outcomes" and _draws_counts(template, shots) and not takes_mps:
            shots = 4 << template.n_measured
        by_size = super().max_circuits(template, shots, form)
        if _through_fidelity(template, form):
            return by_size
        work = (
            shots * self.limit.state_bytes(lowered) // 1000 if takes_mps else 1 << template.n_qubits
        )
        return max(1, min(by_size, _WORK_PER_JOB // max(work, 1)))

    def probabilities(
        self, job: Job, engine: Engine | None = None
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Exact outcome probabilities, for one slice of the job's circuits after another."""
        template, lowered = job.template, lower(job.template)
        assert lowered is not None
        if template.law and template.n_measured == 1:
            # The one bit is the tally, so the wide register need not be simulated.
            yield slice(None), _hit_probabilities(template.law, job, engine or self.engine())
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
        if lower(job.template) is None:
            return QsimBackend().run(job)
        shots = self._shots(job, engine := self.engine())
        return Result(
            shots, True, {"discarded_weight": engine.discarded} if engine.discarded else {}
        )

    def _shots(self, job: Job, engine: Engine) -> Shots:
        template, seeds = job.template, job.seeds.ravel()
        counts, numbers = np.full(job.shape, job.shots), (job.shots, job.first_shot)
        if template.law and job.form == "tally":
            hits = draw_counts(_hit_probabilities(template.law, job, engine), seeds, *numbers)[
                :, :1
            ]
            return Counts("tally", hits.reshape(*job.shape, 1), counts, template.n_measured)
        if not _through_fidelity(template, job.form) and engine.takes_mps(template):
            return engine.mps_shots(job)
        if isinstance(template.law, BellLaw):
            return shots_of(draw_bell(template.law.preparation, job), job)
        counted = job.form != "outcomes" and _draws_counts(template, job.shots)
        sample = draw_counts if counted else draw
        parts = [
            sample(shares, seeds[part], *numbers)
            for part, shares in self.probabilities(job, engine)
        ]
        data = (parts[0] if len(parts) == 1 else np.concatenate(parts)).reshape(*job.shape, -1)
        return (
            Counts("histogram", data, counts, template.n_measured)
            if counted
            else shots_of(data, job)
        )


@cache
def _drawer(process: int) -> ThreadPoolExecutor:
    """One for each process, since a thread does not survive a fork."""
    return ThreadPoolExecutor(1)


def _through_fidelity(template: Template, form: Form) -> bool:
    return template.law is not None and (form == "tally" or template.n_measured == 1)


def _draws_counts(template: Template, shots: int) -> bool:
    return template.n_measured <= 16 and shots >= _SHOTS_PER_BINOMIAL << template.n_measured


def _hit_probabilities(law: FidelityLaw, job: Job, engine: Engine) -> np.ndarray:
    assert job.right is not None
    fidelity = pair_fidelities(
        partial(engine.fidelities, law.preparation, job.points), job.left, job.right
    )
    # Rounding hides the last bits of a matrix product, which depend on its shape.
    hit = np.round(law.offset + law.slope * fidelity, 12)
    return np.column_stack([hit, 1 - hit])

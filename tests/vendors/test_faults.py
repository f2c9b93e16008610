"""Faults at random, against each vendor's mock and the bill that the mock itself keeps."""

import numpy as np
import pytest

from qanom import QanomError
from qanom.app.workflows.cancelling import cancel
from qanom.backends.resolve import resolve_backend
from qanom.errors import BudgetError, PendingJobsError
from qanom.lab.journal import Flight
from qanom.protocols import ProjectedKernel
from qanom.store import FolderStore
from tests.acquisition.queue import Killed
from tests.vendors.conftest import MOCKS
from tests.vendors.loopback import Fault
from tests.vendors.test_contract import kernel_on

X = np.linspace(0.2, 2.9, 9)[:, None]
STATUSES = {"submit": (400, 403, 429, 503, 504), "accepted": (502, 504), "poll": (403, 500, 504)}
STATUSES["cancel"] = STATUSES["poll"]


def upset(mock, rng):
    """Moves the queue on, and orders the faults of the next command."""
    for phase, statuses in STATUSES.items():
        drawn = [Fault(int(rng.choice(statuses)), "upset") for _ in range(4)]
        mock.faults[phase] = [fault if rng.random() < 0.15 else None for fault in drawn]
    mock.failing = {len(mock.jobs) + int(rng.integers(8)): "the fridge warmed up"}
    mock.holding, mock.crossing = rng.random() < 0.7, rng.random() < 0.3
    # These two are IBM's, which is the one service that can hold a job to its allowance.
    mock.overrun, mock.counting = rng.choice([1, 1, 1.5, 20]), int(rng.integers(3))
    for job in [job for job in mock.jobs if job.stage == "queued"]:
        fate = rng.choice(["waits", "starts", "ends", "is forgotten"], p=[0.4, 0.2, 0.3, 0.1])
        job.stage, job.forgotten = "running" if fate == "starts" else "queued", fate[0] == "i"
        if fate in ("ends", "is forgotten"):
            mock.finish(job)


def die(*_):
    raise Killed


def ordeal(mock, folder, seed, monkeypatch):
    """Gives the number of commands that met a fault."""
    rng, backend, troubled = np.random.default_rng(seed), resolve_backend(mock.name), 0

    def kernel(limit):
        options = {"max_shots": None, "max_cost": limit, "wait": False, "batch_size": 1}
        return kernel_on(backend, ProjectedKernel(600, bases="X"), folder, **options, **mock.prices)

    def assert_within(limit):
        figures = kernel(limit).spending()
        counted = figures["cost_at_most"] or figures["cost"]
        assert mock.bill() <= counted + 1e-5 and mock.bill() <= limit + 1e-5

    planning = kernel(None)
    planned = planning.lab.budget.tariff.cost(
        planning.lab.schedule(planning.needs([(X, None)])).bill
    )
    # Each command asks for a row more, so there is always something to send.
    limit = planned * rng.uniform(0.7, 1.3)
    for n_rows in range(3, len(X) + 1):
        upset(mock, rng)
        try:
            with monkeypatch.context() as patch:
                if rng.random() < 0.15:
                    patch.setattr(Flight, "accepted", die)
                if FolderStore(folder).exists and rng.random() < 0.3:
                    cancel(folder, backend)
                else:
                    kernel(limit).coordinates(X[:n_rows])
        except (QanomError, Killed) as error:
            assert "\n" not in str(error)
            assert_within(limit)  # before it is raised
            troubled += not isinstance(error, PendingJobsError)
            limit += isinstance(error, BudgetError) * planned * rng.uniform(0, 0.5)
        assert_within(limit)

    mock.faults, mock.failing = {phase: [] for phase in STATUSES}, {}
    mock.holding, mock.overrun, mock.counting = False, 1, 0
    assert not cancel(folder, backend)["pending"]
    measured, variance = kernel(limit := limit + 2 * planned).coordinates(X)
    assert_within(limit)
    assert (abs(measured - np.cos(X)) < 0.05 + 5 * np.sqrt(variance)).all()
    assert not FolderStore(folder).names("pending")
    return troubled


@pytest.mark.parametrize("name", MOCKS)
def test_the_mocks_bill_passes_neither_the_limit_nor_the_ledger(
    name, mock_of, tmp_path, monkeypatch
):
    troubled = [ordeal(mock_of(name), tmp_path / str(seed), seed, monkeypatch) for seed in range(2)]
    assert sum(troubled) >= 2

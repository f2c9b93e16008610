"""`qanom cancel`, and the walk of docs/hardware.md, against each vendor's mock."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qanom import QanomError
from qanom.app.runs.status import status
from qanom.app.settings.combining import as_flags
from qanom.app.workflows.cancelling import cancel
from qanom.errors import JobLostError, PartlyAcceptedError, PendingJobsError
from qanom.protocols import ProjectedKernel
from tests.cli.conftest import qanom  # noqa: F401
from tests.conftest import ROOT
from tests.vendors.conftest import MOCKS
from tests.vendors.loopback import Fault
from tests.vendors.test_contract import ROWS, kernel_on

X = ROWS[:2, :1]
SERVICES = ["engine", "ibm", "iqm", "ionq", "braket"]


def walk():
    """The manual's commands from the first that names the real device."""
    section = (ROOT / "docs/hardware.md").read_text("utf-8").split("\n## ")[1]
    lines = "".join(re.findall(r"^```sh no-run\n(.*?)^```", section, re.M | re.S)).splitlines()
    return [line.removeprefix("qanom ") for line in lines if re.match("qanom .*(REAL|real)", line)]


@pytest.mark.parametrize("name", MOCKS)
def test_the_manuals_walk_with_its_cancel(name, mock_of, qanom):  # noqa: F811
    mock = mock_of(name)
    job = "plant.csv --label bad --train-size 5 --test-size 2 --components 1 --qubits 2"
    job += " --false-alarm-rate 0.3" + " --lanes 2" * (name == "ibm")
    device = f"--backend {mock.name} {shlex.join(as_flags(mock.prices))}"
    plan = qanom(f"plan {job} {device}")
    real, said, mock.holding = f"{device} --max-cost {1.3 * plan['cost']}", {}, True
    for line in walk():
        verb = line.split()[0]
        line = line.replace("$JOB", job).replace("$REAL", real) + " --no-report" * (verb == "run")
        said.setdefault(verb, []).append(qanom(line))
        if verb == "cancel":
            stopped, mock.holding = list(mock.jobs), False
    (cancelled,), (waiting, *_, finished) = said["cancel"], said["info"]
    assert cancelled["cancelled_jobs"] == waiting["pending_jobs"] > 0 == cancelled["cost"]
    assert {job.stage for job in stopped} == {"cancelled"}
    ids = " ".join(job["service_id"] for job in waiting["pending"])
    assert all((job.body.name[-16:] if name == "engine" else job.id) in ids for job in stopped)
    assert finished["complete"] and len(pd.read_csv("real/scores.csv")) == 2
    assert mock.bill() - 1e-5 <= finished["cost"] == said["run"][-1]["cost"] == plan["cost"]
    assert said["export"][0]["compiled_circuits"]


def sent(mock, folder, **options):
    """Leaves all jobs of two rows in the queue, and gives what measures them."""
    options |= {"batch_size": 1, "wait": False, **mock.prices}
    kernel = kernel_on(mock.name, ProjectedKernel(500, bases="X"), folder, **options)
    mock.holding = True
    with pytest.raises(PendingJobsError):
        kernel.coordinates(X)
    return kernel


def assert_finishes(mock, kernel):
    mock.holding = False
    measured, variance = kernel.coordinates(X)
    assert (abs(measured - np.cos(X)) < 0.05 + 5 * np.sqrt(variance)).all()


@pytest.mark.parametrize("name", SERVICES)
def test_a_cancel_that_crosses_finishing_jobs_loses_no_shot(name, mock_of, tmp_path):
    kernel = sent(mock := mock_of(name), tmp_path)
    n_jobs, mock.crossing = len(mock.jobs), True
    result = cancel(tmp_path)
    assert (result["collected_jobs"], result["cancelled_jobs"]) == (n_jobs, 0)
    assert_finishes(mock, kernel.set_params(max_shots=None))
    assert len(mock.jobs) == n_jobs


@pytest.mark.parametrize("name", SERVICES)
def test_finished_rows_are_kept_and_a_job_that_had_started_stays_counted(name, mock_of, tmp_path):
    kernel = sent(mock := mock_of(name), tmp_path)
    *_, finished, started = mock.jobs
    mock.finish(finished)
    started.stage = "running"
    assert cancel(tmp_path)["collected_jobs"] == 1
    assert started.stage == "cancelled" and kernel.spending()["device_shots"] == 2 * 500
    assert kernel.spending()["cost"] >= mock.bill() - 1e-5
    assert_finishes(mock, kernel)
    rows = [job for job in status(tmp_path, False)["ended"] if job["device_shots"] == 500]
    assert sorted(job["state"] for job in rows) == ["cancelled", "finished", "finished"]


@pytest.mark.parametrize("name", ["ibm", "iqm", "ionq", "braket"])
def test_a_forgotten_job_is_given_up_by_cancel_and_by_nothing_else(name, mock_of, tmp_path):
    kernel = sent(mock := mock_of(name), tmp_path)
    n_jobs, spent, mock.holding = len(mock.jobs), kernel.spending()["device_shots"], False
    mock.jobs[-1].forgotten = True
    for _ in range(2):
        with pytest.raises(JobLostError, match=f"{mock.jobs[-1].id}.*qanom cancel {tmp_path}$"):
            kernel.coordinates(X)
    assert len(mock.jobs) == n_jobs and cancel(tmp_path)["given_up_jobs"] == 1
    assert kernel.spending()["device_shots"] == spent
    assert_finishes(mock, kernel)
    assert len(mock.jobs) == n_jobs + 1


def test_while_the_service_is_down_nothing_is_given_up_unless_forced(mock_of, qanom):  # noqa: F811
    kernel = sent(mock := mock_of("ionq"), "run")
    mock.faults["poll"] = [Fault(503, "down")] * 1000
    result = qanom.invoke("cancel run")
    assert result.exit_code == 1 and result.stderr.endswith("qanom cancel run --force\n")
    assert qanom("info run")["pending_jobs"] == 2
    assert "Name the run's own" in qanom.refuses("cancel run --backend ionq:simulator")
    assert qanom("cancel run --force")["given_up_jobs"] == 2
    assert not list(Path("run/pending").iterdir()) and kernel.spending()["device_shots"] == 1000


def half_accepted(mock, folder, **options):
    """The second of the calibration's two tasks is refused."""
    kernel = kernel_on(mock.name, ProjectedKernel(500, bases="X"), folder, **options, **mock.prices)
    mock.faults["submit"] = [None, Fault(402, "quota")]
    with pytest.raises(PartlyAcceptedError, match=r"took 1 of a job's 2 part.*quota.*run again"):
        kernel.coordinates(X)
    assert kernel.spending()["cost"] >= mock.bill() > 0
    return kernel


def test_braket_gets_only_the_rest_of_a_batch_that_it_half_accepted(mock_of, tmp_path):
    kernel = half_accepted(mock := mock_of("braket-rigetti"), tmp_path)
    with pytest.raises(QanomError, match="may cost money"):
        kernel.set_params(max_shots=None).coordinates(X)
    assert_finishes(mock, kernel.set_params(max_shots=21_000))
    assert len(mock.jobs) == 4 and kernel.spending()["cost"] == pytest.approx(mock.bill())


def test_a_cancel_sends_braket_no_more_of_a_half_accepted_batch(mock_of, tmp_path):
    kernel = half_accepted(mock := mock_of("braket-rigetti"), tmp_path)
    assert not cancel(tmp_path)["pending"] and len(mock.jobs) == 1
    assert kernel.spending()["cost"] == pytest.approx(mock.bill())


def test_brakets_token_finds_a_task_that_its_search_does_not_list_yet(mock_of, tmp_path):
    mock = mock_of("braket-ionq")
    mock.faults["accepted"], mock.unlisted = [Fault(504, "time-out")], 1
    kernel = kernel_on(mock.name, ProjectedKernel(500, bases="X"), tmp_path, max_shots=1000)
    assert_finishes(mock, kernel)
    assert len(mock.jobs) == 2


def test_the_finished_half_of_a_cancelled_braket_program_set_is_kept(mock_of, tmp_path):
    mock = mock_of("braket")
    kernel = kernel_on(mock.name, ProjectedKernel(500, bases="X"), tmp_path, wait=False)
    mock.holding = True
    with pytest.raises(PendingJobsError):
        kernel.coordinates(X)
    mock.finish(mock.jobs[0])  # the calibration
    mock.jobs[1].stage = "running"
    assert cancel(tmp_path)["cancelled_jobs"] == 1
    assert_finishes(mock, kernel)
    assert [job.body["shots"] for job in mock.jobs[1:]] == [1000, 500]

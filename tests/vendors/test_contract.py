"""What every adapter must do, against its vendor's fakes and against mocks of its service."""

import logging
import traceback

import cirq
import numpy as np
import pytest

from qanom import IQPFeatureMap, QuantumKernel
from qanom.backends.resolve import resolve_backend
from qanom.errors import BackendError, JobFailedError, JobRefusedError, PendingJobsError
from qanom.protocols import InversionTest, ProjectedKernel, SwapTest
from qanom.records import Job, Template
from tests.vendors.conftest import MOCKS
from tests.vendors.loopback import KEY, Fault

ONE_LAYER = IQPFeatureMap(layers=1, entanglement="line")
# The columns differ widely, so neither a qubit nor a row can pass for another.
ROWS = np.array([[0.2, 1.4, -0.9], [1.0, 1.1, -0.3], [-0.6, 0.3, -1.5], [0.5, 2.2, -1.0]])


def made(module, *path, **arguments):
    thing = pytest.importorskip(module)
    for name in path:
        thing = getattr(thing, name)
    return thing(**arguments)


def aqt_resource():
    provider = made("qiskit_aqt_provider._offline_sim.provider", "OfflineSimulatorProvider")
    return provider.noisy()


def ibm_fake():
    pytest.importorskip("qiskit_aer")
    return made("qiskit_ibm_runtime.fake_provider", "FakeManilaV2")


def named(name, module):
    return pytest.importorskip(module) and name


# Each with its lanes, and the RMS error that its noise allows.
OFFLINE = {
    "ibm-fake": (ibm_fake, 1, 0.06),
    "ibm-rehearsal": (lambda: named("ibm:fake_sherbrooke", "qiskit_ibm_runtime"), 2, 0.06),
    "aer": (lambda: made("qiskit_aer", "AerSimulator"), 2, 0.03),
    "iqm-fake": (lambda: made("iqm.qiskit_iqm", "IQMFakeApollo"), 2, 0.06),
    "iqm-resonator": (lambda: made("iqm.qiskit_iqm", "IQMFakeDeneb"), 1, 0.06),
    "iqm-rehearsal": (lambda: named("iqm:fake_garnet", "iqm.qiskit_iqm"), 2, 0.06),
    "braket-local": (lambda: made("braket.devices", "LocalSimulator"), 1, 0.03),
    "aqt-cirq": (
        lambda: made("cirq_aqt", "AQTSamplerLocalSimulator", simulate_ideal=True),
        1,
        0.03,
    ),
    "aqt-qiskit": (aqt_resource, 1, 0.06),
}
SHARE_A_CHIP = ("engine", "ibm", "iqm", "braket", "braket-rigetti")
FIND_JOBS = [name for name in MOCKS if name != "iqm"]


def kernel_on(backend, protocol, store=None, lanes=1, **options):
    backend = resolve_backend(backend, **{"lanes": lanes} if lanes > 1 else {})
    return QuantumKernel(
        ONE_LAYER, protocol, backend, store, **{"max_shots": 10**7, "twirls": 0} | options
    )


def rms(error):
    return np.sqrt(np.mean(np.square(error)))


@pytest.mark.parametrize("name", [*OFFLINE, *MOCKS])
def test_kernels_and_each_qubit_of_each_row_match_known_answers(name, mock_of, record_property):
    if name in OFFLINE:
        backend, lanes, most = OFFLINE[name][0](), *OFFLINE[name][1:]
    else:
        backend, lanes, most = mock_of(name).name, 1 + (name in SHARE_A_CHIP), 0.06
    kernel = kernel_on(backend, InversionTest(2000), lanes=lanes)
    exact, pairs = QuantumKernel(ONE_LAYER, "exact")(ROWS), np.triu_indices(len(ROWS), 1)
    error = rms((kernel(ROWS) - exact)[pairs])
    record_property("rms", float(error))
    assert error < most < exact[pairs].std()

    # A kernel is blind to the order of bits on one lane. Each qubit's own ⟨X⟩ is not.
    measured, _ = kernel.set_params(protocol=ProjectedKernel(2000, bases="X")).coordinates(ROWS)
    a, b, c = ROWS.T
    wanted = np.cos(ROWS) * np.cos([a * b, a * b, b * c]).T
    wanted[:, 1] *= np.cos(b * c)
    assert rms(measured - wanted) < 2 * most < rms(measured[:, ::-1] - wanted) / 2


@pytest.mark.parametrize("name", ["ionq", "braket-ionq", "aqt-cirq"])
def test_the_swap_tests_one_bit_is_picked_from_all_that_are_read(name, mock_of):
    backend = OFFLINE[name][0]() if name in OFFLINE else mock_of(name).name
    rows = ROWS[:2, :2] * [2, 1]
    exact = QuantumKernel(ONE_LAYER, "exact")(rows)
    estimate = kernel_on(backend, SwapTest(2000)).estimate(rows)
    assert (abs(estimate.value - exact) <= 5 * estimate.stderr + 1e-9).all()


def small(mock, store, **options):
    """Two rows of one qubit: a job or a few, with little to simulate."""
    kernel = kernel_on(mock.name, InversionTest(250), store, **options)
    return lambda: kernel(ROWS[:2, :1])


def jobs_of_a_clean_run(mock, tmp_path):
    small(mock, tmp_path / "clean")()
    count = len(mock.jobs)
    mock.jobs.clear()
    return count


@pytest.mark.parametrize("name", MOCKS)
def test_another_process_collects_by_id_and_a_kill_sends_nothing_twice(
    name, mock_of, tmp_path, monkeypatch
):
    mock = mock_of(name)
    n_jobs, mock.holding = jobs_of_a_clean_run(mock, tmp_path), True
    if name in FIND_JOBS:
        # The process dies between the service's answer and the handle's file.
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr("qanom.lab.journal.Flight.accepted", lambda *_: exit(9))
            small(mock, tmp_path / "run")()
        assert mock.jobs
    with pytest.raises(PendingJobsError):
        small(mock, tmp_path / "run", wait=False)()
    assert len(mock.jobs) == n_jobs
    mock.holding = False
    assert small(mock, tmp_path / "run")()[0, 1] == pytest.approx(np.cos(0.4) ** 2, abs=0.15)
    assert len(mock.jobs) == n_jobs


@pytest.mark.parametrize("name", FIND_JOBS)
def test_a_lost_answer_and_a_504_while_polling_cost_nothing(name, mock_of, tmp_path):
    mock = mock_of(name)
    n_jobs = jobs_of_a_clean_run(mock, tmp_path)
    mock.faults["accepted"] += [Fault(504, "gateway time-out")]
    mock.faults["poll"] = [Fault(504, "gateway time-out")] * 2
    small(mock, tmp_path / "run")()
    assert len(mock.jobs) == n_jobs and not any(mock.faults.values())


@pytest.mark.parametrize("name", MOCKS)
def test_one_failed_job_gives_the_vendors_reason_and_costs_one_more(name, mock_of, tmp_path):
    mock = mock_of(name)
    n_jobs = jobs_of_a_clean_run(mock, tmp_path)
    mock.failing = {n_jobs - 1: "the fridge\nwarmed up"}
    with pytest.raises(JobFailedError, match="the fridge warmed up"):
        small(mock, tmp_path / "run")()
    small(mock, tmp_path / "run")()
    # A calibration of its own is renewed by each process. One that travels with the rows is not.
    renewed = {"iqm": 1, "braket": 1, "braket-rigetti": 2}.get(name, 0)
    assert len(mock.jobs) == n_jobs + 1 + renewed


@pytest.mark.parametrize(
    ("status", "reason"), [(400, "too deep"), (403, "quota is used up"), (503, "device is offline")]
)
@pytest.mark.parametrize("name", ["engine", "ibm", "iqm", "ionq", "braket"])
def test_a_refusal_is_one_line_without_the_key_and_is_not_counted(
    name, status, reason, mock_of, tmp_path, caplog
):
    mock = mock_of(name)
    caplog.set_level(logging.INFO)
    mock.faults["submit"] = [Fault(status, f"{reason}\n(Authorization: Bearer {KEY})")] * 99
    kernel = kernel_on(mock.name, InversionTest(250), tmp_path)
    kernel.backend.retry_seconds = 0.7
    with pytest.raises(JobRefusedError if status < 500 else BackendError, match=reason) as caught:
        kernel(ROWS[:2, :1])
    said = "".join(traceback.format_exception(caught.value)) + caplog.text
    assert "\n" not in str(caught.value) and KEY not in said
    # Without a way to look a job up, a server's error leaves open whether it was taken.
    assert bool(kernel.lab.session.ledger.spent().shots) == (name == "iqm" and status == 503)
    mock.faults["submit"] = []
    kernel(ROWS[:2, :1])
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.rglob("*.*"))


@pytest.mark.parametrize("name", ["cirq", "willow_pink", *OFFLINE, *MOCKS])
def test_a_circuit_without_symbols_runs_once_for_each_item(name, mock_of):
    if name in MOCKS:
        backend = mock_of(name).name
    else:
        backend = OFFLINE[name][0]() if name in OFFLINE else name
    backend = resolve_backend(cirq.Simulator(seed=0) if name == "cirq" else backend)
    a, b = cirq.LineQubit.range(2)
    circuit = cirq.Circuit(cirq.X(a), cirq.CZ(a, b), cirq.measure(a, b, key="m"))
    template, nothing = Template("fixed", circuit, 2, 2, {}), np.empty((1, 0))
    job = Job(template, nothing, np.zeros(3, int), None, nothing, np.ones((3, 1), np.uint64), 100)
    backend.check(template, job.shots, job.form)
    assert backend.max_circuits(template, job.shots, job.form) >= 1
    shots = backend.run(job).shots
    assert (shots.counts == 100).all() and (shots.histogram()[:, 0, 0b10] > 70).all()


@pytest.mark.parametrize("name", SHARE_A_CHIP)
def test_twirled_folded_and_decoupled_circuits_keep_their_values(name, mock_of):
    options = {"twirls": 2, "noise_factors": (1, 3), "decoupling": True}
    kernel = kernel_on(mock_of(name).name, ProjectedKernel(2000, bases="X"), **options)
    exact = QuantumKernel(ONE_LAYER, ProjectedKernel(None, bases="X")).coordinates(ROWS[:1])[0]
    measured, variance = kernel.coordinates(ROWS[:1])
    assert (abs(measured - exact) < 0.05 + 4 * np.sqrt(variance)).all()

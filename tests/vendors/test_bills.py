"""What a job is expected to cost, what its service is told, and what the service reports."""

import json
import math
from dataclasses import replace
from pathlib import Path

import cirq
import numpy as np
import pandas as pd
import pytest

from qanom import QanomError, QuantumKernel
from qanom.app.runs.status import status
from qanom.app.workflows.circuits import export_circuits
from qanom.backends.resolve import resolve_backend
from qanom.backends.sampler import SamplerBackend
from qanom.errors import BudgetError, JobFailedError, JobRefusedError, PendingJobsError
from qanom.protocols import InversionTest, ProjectedKernel
from tests.acquisition.lab import Service
from tests.cli.conftest import qanom  # noqa: F401
from tests.vendors.ibm_mock import documented_seconds
from tests.vendors.test_adapters import JOB, ionq_service
from tests.vendors.test_contract import ONE_LAYER, ROWS, kernel_on
from tests.vendors.test_lanes import WILLOW

X = ROWS[:, :1]


def priced(mock, folder, limit, shots=5000, **options):
    options = {"max_shots": None, "max_cost": limit, **mock.prices} | options
    return kernel_on(mock.name, ProjectedKernel(shots, bases="X"), folder, **options)


def planned(kernel, rows=X):
    return kernel.lab.budget.tariff.figures(kernel.lab.schedule(kernel.needs([(rows, None)])).bill)


# IBM


@pytest.mark.parametrize(
    ("chip", "protocol", "width"),
    [
        ("miami", ProjectedKernel(), 3),
        ("miami", InversionTest(100), 3),
        ("miami", ProjectedKernel(90_000), 2),
        ("sherbrooke", InversionTest(4000), 3),
    ],
    ids=["miami", "miami-small", "miami-hours", "sherbrooke"],
)
def test_the_estimate_is_a_little_above_ibms_formula_and_never_below(chip, protocol, width):
    pytest.importorskip("qiskit_ibm_runtime")
    kernel = QuantumKernel(protocol=protocol, backend=f"ibm:fake_{chip}")
    rows = np.random.default_rng(0).normal(size=(8, width))
    schedule, ibm = kernel.lab.schedule(kernel.needs([(rows, None)])), kernel.lab.backend.adapter
    ours, theirs = [], []
    for order in schedule.orders:
        (n_rows, extra, shots), template = order.size, order.experiment.template
        parts = [(template, n_rows), *(extra.parts(template) if extra else ())]
        runs = [(ibm.transpiled(ibm.program(one)), count * shots) for one, count in parts]
        theirs.append(documented_seconds(ibm.backend, runs))
        ours.append(kernel.lab.budget.tariff.seconds(schedule.charge(order)))
    assert (np.array(ours) >= theirs).all() and sum(ours) < 1.3 * sum(theirs)
    assert max(ours) < 3 * 3600


def test_a_longer_circuit_takes_more_of_ibms_time():
    pytest.importorskip("qiskit_ibm_runtime")
    backend = resolve_backend("ibm:fake_manila").adapter
    short, long = (InversionTest().template(ONE_LAYER, width) for width in (2, 5))
    assert 250e-6 < backend.footprint(short).seconds < backend.footprint(long).seconds


@pytest.mark.parametrize("stored", [True, False])
def test_ibm_stops_jobs_that_would_pass_the_limit(stored, mock_of, tmp_path):
    mock = mock_of("ibm")
    kernel = priced(mock, tmp_path if stored else None, None, batch_size=2)
    limit, mock.overrun, mock.holding = 1.5 * planned(kernel)["cost"], 10, True
    with pytest.raises(PendingJobsError):
        kernel.set_params(max_cost=limit, wait=False).coordinates(X)
    assert 0.9 * limit < 1.6 * sum(job.body["cost"] for job in mock.jobs) <= limit
    mock.holding = False
    with pytest.raises(BudgetError):
        kernel.coordinates(X)
    assert kernel.spending()["cost"] == pytest.approx(mock.bill()) and mock.bill() <= limit


def test_a_job_that_ibm_stops_names_the_remedy(mock_of, tmp_path):
    mock = mock_of("ibm")
    kernel, mock.overrun = priced(mock, tmp_path, None), 10
    with pytest.raises(JobFailedError, match=r"outran .* a higher --max-cost"):
        kernel.set_params(max_cost=planned(kernel)["cost"]).coordinates(X)


def test_ibms_usage_is_stored_and_the_larger_figure_counts(mock_of, tmp_path):
    mock = mock_of("ibm")
    kernel, mock.overrun = priced(mock, tmp_path, None), 1.5
    plan = planned(kernel)
    kernel.set_params(max_cost=2 * plan["cost"]).coordinates(X)
    info = status(tmp_path, False)
    assert info["device_seconds"] == plan["device_seconds"] < info["reported_seconds"]
    assert [(job["service_id"], job["reported_seconds"]) for job in info["ended"]] == [
        (job.id, mock.used(job)) for job in mock.jobs
    ]
    # By the estimates alone, as much again would fit.
    with pytest.raises(BudgetError, match=f"{mock.bill():.2f} of the"):
        kernel.coordinates(-X)


def test_an_allowance_is_held_until_ibm_has_counted(mock_of, tmp_path):
    mock = mock_of("ibm")
    kernel = priced(mock, tmp_path, None, wait=False)
    kernel.set_params(max_cost=2.1 * (cost := planned(kernel)["cost"]))
    mock.counting = 10**6
    kernel.coordinates(X)
    assert kernel.spending()["cost"] == cost < kernel.spending()["cost_at_most"]
    with pytest.raises(BudgetError, match="usage is not reported"):
        kernel.coordinates(-X)
    mock.counting = 3
    kernel.set_params(wait=True).coordinates(-X)
    assert kernel.spending()["cost_at_most"] is None


def test_a_hopeful_shot_rate_sends_ibm_no_job_that_it_would_stop(mock_of):
    kernel = priced(mock := mock_of("ibm"), None, None, shot_rate=1e6)
    with pytest.raises(BudgetError):
        kernel.set_params(max_cost=planned(kernel)["cost"]).coordinates(X)
    assert not mock.jobs


def test_ibms_faulty_qubit_is_left_out_and_never_costs_a_shot(mock_of, qanom):  # noqa: F811
    mock = mock_of("ibm")
    mock.faulty, device = (6,), f"--backend {mock.name} --qubits 2 --price-per-second 1.6"
    assert "out of order" in qanom.refuses(f"calibrate {device} --max-cost 20 --pin-qubits 5,6")
    assert not mock.jobs
    done = qanom(f"calibrate {device} --max-cost 20 --shots 200")
    qubits = json.loads(Path(done["snapshot"]).read_text())["qubits"]
    assert [name for name in qubits if "measured_readout" not in qubits[name]] == ["6"]
    assert done["reported_seconds"] == mock.used(*mock.jobs) and mock.jobs[0].body["cost"] <= 12
    assert "6" not in resolve_backend(mock.name, lanes="auto").forecast(JOB.template)["qubits"]


def test_a_client_without_the_parts_that_stop_ibms_retries_is_sent_nothing(mock_of):
    backend = resolve_backend((mock := mock_of("ibm")).name)
    backend.check(JOB.template, 10, "outcomes")  # it fails here once the client changes
    del backend.backend._api_client._session
    with pytest.raises(QanomError, match="sent twice"):
        backend.submit(JOB)
    assert not mock.jobs


# IonQ


@pytest.mark.parametrize("shots", [20, 2000], ids=["the minimum", "by the gate"])
def test_the_plan_is_ionqs_bill(shots, mock_of):
    mock, rows = mock_of("ionq"), ROWS[:2]
    kernel = priced(mock, None, 1000, shots)
    plan = planned(kernel, rows)
    kernel.coordinates(rows)
    assert plan["cost"] == pytest.approx(mock.bill()) == kernel.spending()["reported_cost"]
    assert (plan["cost"] == 2 * 0.5) == (shots == 20)
    # Two ZZ and the readout are the least that a shot takes.
    assert plan["device_seconds"] > 2 * shots * (2 * mock.timing["2q"] + mock.timing["readout"])


def test_ionq_debiases_only_when_asked(mock_of):
    mock, job = mock_of("ionq"), replace(JOB, shots=500)
    asking = ionq_service(mock, job_settings={"error_mitigation": {"debiasing": True}})
    for backend in (mock.name, asking.sampler("qpu.forte-1")):
        resolve_backend(backend).submit(job)
    assert [mock.debiases(job.body) for job in mock.jobs] == [False, True]
    with pytest.raises(QanomError, match="from 500 shots"):
        resolve_backend(backend).check(JOB.template, 499, "outcomes")


def test_prices_that_are_too_low_stop_at_ionqs_first_receipt(mock_of, tmp_path):
    mock = mock_of("ionq")
    kernel = priced(mock, tmp_path, 1.0, 20, minimum_per_job=None)
    with pytest.raises(BudgetError, match=r"0\.50 of the 1\.00 .* to 2\.00 or more"):
        kernel.coordinates(X)
    assert len(mock.jobs) == 1


def test_ionqs_refusal_of_a_plain_qpu_names_a_processor(mock_of):
    mock_of("ionq")
    with pytest.raises(JobRefusedError, match=r"no such backend.*ionq:qpu\.forte-1"):
        resolve_backend("ionq:qpu").submit(JOB)


# IQM


def test_iqms_qubits_keep_their_numbers_when_one_is_not_calibrated(mock_of):
    mock = mock_of("iqm")
    mock.uncalibrated, pair = ("QB1", "QB20"), ("QB9", "QB10")
    for pins in ("8,9", ",".join(pair)):
        backend = resolve_backend(mock.name, pin_qubits=pins, exclude_qubits="0,19")
        assert sorted(backend.run(JOB).details["measured"][0]) == ["8", "9"]
        (circuit,) = mock.jobs[-1].body["circuits"]
        assert {name for step in circuit["instructions"] for name in step["locus"]} == set(pair)
    with pytest.raises(QanomError, match=r"Qubit 0 is pinned.*out of order"):
        resolve_backend(mock.name, pin_qubits="QB1,QB2").program(JOB.template)


def test_iqm_takes_booked_time_only_when_asked_and_reports_its_seconds(mock_of, qanom):  # noqa: F811
    mock = mock_of("iqm")
    line = f"run plant.csv --train-size 5 --test-size 2 --qubits 1 --backend {mock.name} -o run"
    resolve_backend(mock.name).submit(JOB)
    assert not mock.in_timeslot
    mock.jobs.clear()
    qanom(f"{line} --components 1 --max-shots 1e5 --no-report --use-timeslot")
    info = qanom("info run")
    assert mock.in_timeslot and info["reported_seconds"] == pytest.approx(info["shots_sent"] / 2500)


@pytest.mark.parametrize("name", ["iqm", "braket"])
def test_a_calibration_that_is_too_large_for_one_job_is_several(name, mock_of, monkeypatch):
    mock = mock_of(name)
    monkeypatch.setattr("qanom.lab.extras.CALIBRATION_SHOTS", 320)
    # Neither mock takes more than 100 circuits, and this is 5 for each of 32 twirls.
    kernel = kernel_on(mock.name, ProjectedKernel(320), lanes=2, twirls=32, wait=False)
    mock.holding = True
    monkeypatch.setattr(type(kernel.backend), "checks_bit_order", False)
    plan = planned(kernel, X[:1])
    with pytest.raises(PendingJobsError):
        kernel.coordinates(X[:1])
    assert len(mock.jobs) == plan["device_jobs"] == 3


# Braket


def test_brakets_results_are_read_with_the_devices_own_credentials(mock_of):
    mock = mock_of("braket")
    import boto3
    from braket.aws import AwsDevice, AwsSession

    mock.reader = "lab"
    session = AwsSession(boto3.Session("lab", "other", region_name="eu-north-1"))
    assert resolve_backend(AwsDevice(mock.arn, session)).run(JOB).shots.counts.sum() == 100


# Providers that are not known


def test_an_unknown_provider_gets_the_fewest_circuits():
    qiskit = pytest.importorskip("qiskit.providers")
    chip = pytest.importorskip("qiskit.providers.fake_provider").GenericBackendV2(3, seed=0)
    members = {"target": chip.target, "max_circuits": None, "run": None}
    members["_default_options"] = classmethod(lambda _: qiskit.Options())
    unknown = type("Unknown", (qiskit.BackendV2,), members)(name="unknown")
    rows = np.random.default_rng(0).normal(size=(30, 2))
    for backend in (unknown, SamplerBackend(Service(), device=WILLOW)):
        kernel = QuantumKernel(ONE_LAYER, InversionTest(), backend, price_per_circuit=0.1)
        plan = planned(kernel, rows)
        # The pairs and the diagonal, the check of bit order, and one calibration.
        assert plan["device_circuits"] == math.comb(31, 2) + 2 + 2
        assert plan["cost"] == pytest.approx(0.1 * plan["device_circuits"])


# What ran


def ones_in(path):
    """The chance that each measured bit of an exported circuit is 1, by another tool."""
    if path.suffix == ".json":
        *gates, measurement = cirq.read_json(path).all_operations()
        circuit, qubits = cirq.Circuit(gates), measurement.qubits
        values = cirq.Simulator().simulate_expectation_values(circuit, list(map(cirq.Z, qubits)))
        return (1 - np.real(values)) / 2
    if "verbatim" in (text := path.read_text()):
        from braket.devices import LocalSimulator
        from braket.ir.openqasm import Program

        shots = LocalSimulator().run(Program(source=text), shots=20_000).result().measurements
        return shots.mean(axis=0)
    from qiskit import qasm3
    from qiskit_aer import AerSimulator

    shots = AerSimulator().run(qasm3.loads(text), shots=20_000, memory=True, seed_simulator=0)
    return np.mean([list(map(int, shot[::-1])) for shot in shots.result().get_memory()], axis=0)


@pytest.mark.parametrize(
    ("name", "package"),
    [
        ("engine", "cirq-google"),
        ("ibm", "qiskit-ibm-runtime"),
        ("iqm", "iqm-client"),
        ("ionq", "cirq-ionq"),
        ("braket", "amazon-braket-sdk"),
    ],
)
def test_the_circuits_that_were_sent_are_exported_with_their_values(
    name, package, mock_of, tmp_path
):
    mock, row = mock_of(name), ROWS[:1, :2]
    kernel_on(mock.name, ProjectedKernel(100, bases="X"), tmp_path / "run").coordinates(row)
    export_circuits(tmp_path / "run", folder := tmp_path / "out", 1)
    jobs = pd.read_csv(folder / "compiled/jobs.csv")
    assert len(jobs) == len(mock.jobs) and jobs["versions"].str.contains(f"{package}==").all()
    assert name == "engine" or all(job.id in " ".join(jobs["service_ids"]) for job in mock.jobs)
    (path,) = (folder / "compiled").glob("circuit-*")
    wanted = (1 - np.cos(row[0]) * np.cos(row.prod())) / 2
    # Braket lists the bits in the order of the chip's qubits. 0.02 is five standard deviations.
    assert abs(np.sort(ones_in(path)) - np.sort(wanted)).max() < 0.02

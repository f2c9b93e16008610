"""What is particular to each vendor."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace

import cirq
import cirq_google
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qanom import IQPFeatureMap, QanomError, QuantumKernel
from qanom.backends.resolve import resolve_backend
from qanom.backends.retries import one_line
from qanom.backends.sampler import SamplerBackend
from qanom.errors import BackendError, JobFailedError, JobRefusedError
from qanom.protocols import InversionTest, ProjectedKernel
from tests.calibration.test_placement import engine_calibration
from tests.compilation.jobs import assert_drawn_from, job_of, template_probabilities
from tests.vendors.loopback import KEY, Fault
from tests.vendors.test_contract import ONE_LAYER, ROWS, kernel_on

JOB = replace(job_of(InversionTest(), 2, ONE_LAYER, n_items=1, shots=100), id="abc")
SDKS = ("qiskit", "qiskit_ibm_runtime", "braket", "iqm", "cirq_ionq", "cirq_aqt", "boto3")


@pytest.mark.parametrize("name", ["ibm:fake_fez", "iqm:garnet", "braket:local", "ionq:qpu"])
def test_without_the_sdk_the_error_gives_the_install_command(name, monkeypatch):
    for module in [*SDKS, *(m for m in sys.modules if m.partition(".")[0] in SDKS)]:
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(QanomError, match=rf"pip install 'qanom-cirq\[{name.partition(':')[0]}\]'"):
        resolve_backend(name)


def test_no_sdk_is_imported_until_it_is_used():
    code = (
        "import sys; from qanom.backends.resolve import resolve_backend as r; r('statevector');"
        f"assert not {{*{SDKS}, 'cirq'}} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("ibm", "ibm:NAME"),
        ("iqm", "iqm:NAME"),
        ("braket:garnet", "braket:ARN"),
        ("ionq:forte", "qpu"),
    ],
)
def test_a_malformed_name_is_refused_before_any_client_is_built(name, hint):
    with pytest.raises(QanomError, match=hint):
        resolve_backend(name)


@pytest.mark.parametrize(
    "text",
    [
        "bad token {}",
        "Authorization: apiKey {}",
        "Bearer {}, try again",
        "{{'api_key': '{}'}}",
        "https://me:{}@example.org/jobs",
        "GET /jobs?X-Amz-Credential={}",
    ],
)
@given(secret=st.text("abcXYZ0189-_", min_size=9, max_size=40))
def test_what_looks_like_a_credential_is_hidden(text, secret):
    line = one_line(f"No quota.\n{text.format(secret)}")
    assert line.startswith("No quota. ") and secret not in line


def test_a_plain_reason_is_kept_and_a_long_one_is_cut():
    assert one_line("The token has expired.\x1b") == "The token has expired"
    assert len(one_line("no " * 10**5)) == 301


# IBM


def test_a_rehearsal_draws_from_the_noise_of_ibms_own_fake():
    pytest.importorskip("qiskit_aer")
    fake = pytest.importorskip("qiskit_ibm_runtime.fake_provider").FakeManilaV2()
    job = job_of(InversionTest(), 3, ONE_LAYER, n_items=2, shots=40_000)
    ours = resolve_backend("ibm:fake_manila").probabilities(job)
    fake.set_options(seed_simulator=0)
    shots = resolve_backend(fake).run(job).shots
    aers = np.array([np.bincount(row, minlength=8) for row in shots.integers()[:, 0]]) / job.shots
    # Four standard deviations are 0.007. The rest is decay, which Aer applies after a CX.
    assert abs(ours[:, 0] - aers).max() < 0.02 < abs(ours - template_probabilities(job)).max() / 5


def test_a_job_stays_within_ibms_limits():
    pytest.importorskip("qiskit_ibm_runtime")
    backend, template = (
        resolve_backend("ibm:fake_sherbrooke", lanes=10),
        job_of(InversionTest(), 4).template,
    )
    gates = backend.adapter.transpiled(backend.program(template)).count_ops()
    assert backend.most_rows(template, 4000) == 10_000_000 // 4000
    assert 4_990_000 < backend.most_rows(template, 1) * gates["ecr"] <= 5_000_000
    assert gates["ecr"] == 10 * backend.forecast(template)["two_qubit_gates"]


def test_ibm_gets_one_circuit_with_an_array_and_the_calibration_beside_it(mock_of, tmp_path):
    mock = mock_of("ibm")
    kernel = kernel_on(mock.name, ProjectedKernel(1250, bases="YZ"), tmp_path)
    kernel(ROWS[:, :2])
    rows, readout = mock.program(mock.jobs[-1]).items
    assert (len(rows.circuit_arguments), len(readout.circuit_arguments)) == (4 * 2, 2 * 2)
    (snapshot,) = kernel.lab.store.records("snapshot")
    published = mock.fake.properties().qubit_property(3)
    assert snapshot.description["qubits"]["3"]["published_readout"] == pytest.approx(
        [published["prob_meas1_prep0"][0], published["prob_meas0_prep1"][0]]
    )


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ({"operational": False}, "offline"),
        ({"usage": {"usage_limit_reached": True}}, "usage limit"),
    ],
)
def test_ibm_is_sent_nothing_that_would_wait_for_ever(state, reason, mock_of):
    mock = mock_of("ibm")
    vars(mock).update(state)
    with pytest.raises(JobRefusedError, match=reason):
        resolve_backend(mock.name).submit(JOB)
    assert not mock.jobs


def test_a_processor_by_name_or_as_an_object_is_one_backend_and_no_fake_is(mock_of):
    mock = mock_of("ibm")
    by_name, as_object = map(resolve_backend, (mock.name, mock.service().backend("ibm_nairobi")))
    fakes = map(resolve_backend, ("ibm:fake_nairobi", mock.fake))
    assert by_name.identity() == as_object.identity() and as_object.paid and as_object.queues
    assert not any(fake.paid or fake.identity() == by_name.identity() for fake in fakes)
    by_name.snapshot()
    assert KEY.encode() not in pickle.dumps(by_name)
    with pytest.raises(QanomError, match="nearest names are fake_fez"):
        resolve_backend("ibm:fake_fes")


def test_simulators_with_other_noise_do_not_share_shots():
    aer = pytest.importorskip("qiskit_aer")

    def identity(error):
        model = aer.noise.NoiseModel()
        model.add_all_qubit_quantum_error(aer.noise.depolarizing_error(error, 2), ["cx"])
        return resolve_backend(aer.AerSimulator(noise_model=model)).identity()

    assert identity(0.01) == identity(0.01) != identity(0.02)


# IQM


def test_iqm_is_placed_by_its_servers_metrics(mock_of):
    mock = mock_of("iqm")
    best = mock.fake.architecture.gates["cz"].loci[0]
    (placed,) = resolve_backend(mock.name).placement(JOB.template)["placement"]
    assert {mock.fake.index_to_qubit_name(int(name)) for name in placed} == set(best)


# Braket


def test_the_finished_circuits_of_a_braket_program_set_are_kept(mock_of, tmp_path):
    mock = mock_of("braket")
    mock.failing_circuits = {1: [(0, 1), (0, 4)]}  # after the calibration
    kernel = kernel_on(mock.name, ProjectedKernel(500, bases="XY"), tmp_path)
    with pytest.raises(JobFailedError, match="Some circuits of a job failed: drift"):
        kernel.coordinates(ROWS[:, :1])
    measured, variance = kernel.coordinates(ROWS[:, :1])
    assert sum(job.body["shots"] for job in mock.jobs[2:]) == 2 * 500
    wanted = np.column_stack([np.cos(ROWS[:, 0]), np.sin(ROWS[:, 0])])
    assert (abs(measured - wanted) < 5 * np.sqrt(variance)).all()


def test_brakets_emulator_runs_as_it_comes_and_is_no_processor(mock_of):
    mock = mock_of("braket")
    device = pytest.importorskip("braket.aws").AwsDevice(mock.arn)
    real, emulated = resolve_backend(device), resolve_backend(device.emulator(), lanes=2)
    assert real.identity() == resolve_backend(mock.name).identity() != emulated.identity()
    assert real.paid and emulated.noisy and not emulated.paid
    assert emulated.run(JOB).shots.counts.sum() == 100 and not mock.jobs
    with pytest.raises(QanomError, match="at least 10 shots"):
        real.check(JOB.template, 5, "outcomes")


# IonQ


def ionq_service(mock, **options):
    return pytest.importorskip("cirq_ionq").Service(mock.url, KEY, **options)


def test_ionq_gets_the_request_that_its_own_client_would_send(mock_of):
    mock = mock_of("ionq")
    service = ionq_service(mock, job_settings={"error_mitigation": {"debiasing": False}})
    backend = resolve_backend(service.sampler("qpu.forte-1"))
    backend.submit(JOB)
    program = backend.program(JOB.template)
    service.create_job(program.bound(program.sweep_table(JOB)[0]), 100, "qanom-abc", "qpu.forte-1")
    assert mock.jobs[0].body == mock.jobs[1].body


def test_ionqs_simulator_never_passes_for_a_processor(mock_of):
    mock = mock_of("ionq")
    debiasing = {"job_settings": {"error_mitigation": {"debiasing": True}}}
    samplers = [
        ionq_service(mock, default_target="simulator").sampler(),
        ionq_service(mock).sampler("qpu.forte-1"),
        ionq_service(mock, **debiasing).sampler("qpu.forte-1"),
    ]
    identities = [json.dumps(resolve_backend(sampler).identity()) for sampler in samplers]
    assert len(set(identities)) == 3
    assert identities[1] == json.dumps(resolve_backend("ionq:qpu.forte-1").identity())
    mock.runs_on = "simulator"
    with pytest.raises(JobFailedError, match="ran on simulator, not on qpu"):
        resolve_backend("ionq:qpu.forte-1").run(JOB)


@pytest.mark.parametrize("gates", ["IonQTargetGateset", "AriaNativeGateset", "ForteNativeGateset"])
def test_ionqs_sampler_takes_its_device_and_gate_sets(gates, mock_of):
    mock, job = mock_of("ionq"), replace(JOB, shots=4000)
    ionq, sampler = sys.modules["cirq_ionq"], ionq_service(mock).sampler("simulator")
    device = ionq.IonQAPIDevice(4) if gates == "IonQTargetGateset" else None
    options = {"device": device, "gateset": getattr(ionq, gates)()}
    # cirq-ionq's own client spells the native ZZ in a way that IonQ's schema does not have.
    wrapped = [] if gates == "ForteNativeGateset" else [SamplerBackend(sampler, **options)]
    for backend in (resolve_backend(sampler, **options), *wrapped):
        assert backend.max_circuits(job.template, job.shots, "outcomes") == 1
        assert_drawn_from(backend.run(job).shots, template_probabilities(job))


@pytest.mark.parametrize(("fault", "more"), [("failure", 1), ("504", 0)])
def test_of_ionqs_n_jobs_a_failed_one_costs_one_more_and_a_504_none(fault, more, mock_of, tmp_path):
    mock = mock_of("ionq")
    mock.failing = {3: "lost an ion"} if fault == "failure" else {}
    mock.faults["poll"] = [None, None, Fault(504, "time-out")] if fault == "504" else []
    for _ in range(1 + more):
        kernel = kernel_on(ionq_service(mock).sampler("qpu.forte-1"), InversionTest(50), tmp_path)
        try:
            kernel(ROWS)
        except JobFailedError as error:
            assert "QuantumComputerError: lost an ion" in str(error)
    assert kernel.usage.circuits == 10 and len(mock.jobs) == 10 + more


def test_ionq_is_sent_nothing_without_a_key_and_a_wrong_one_is_not_quoted(mock_of, monkeypatch):
    mock = mock_of("ionq")
    mock.faults["submit"] = [Fault(401, "nobody knows xyzzy")]
    with pytest.raises(JobRefusedError, match="its credentials were refused"):
        resolve_backend(mock.name).submit(JOB)
    monkeypatch.delenv("CIRQ_IONQ_API_KEY")
    monkeypatch.delenv("IONQ_API_KEY", raising=False)
    with pytest.raises(QanomError, match="Set IONQ_API_KEY"):
        kernel_on(mock.name, InversionTest(50))(ROWS)


# AQT and Pasqal


def test_aqt_gets_angles_and_shots_within_its_schema_one_circuit_at_a_time(tmp_path):
    aqt, sent = pytest.importorskip("cirq_aqt"), []
    local = aqt.AQTSamplerLocalSimulator(simulate_ideal=True)

    class Remote(aqt.AQTSampler):
        def _send_json(self, **job):
            sent.append((self._parse_legacy_circuit_json(job["json_str"]), job["repetitions"]))
            if len(sent) == 7:
                raise RuntimeError(f"AQT server reported error: \n{KEY} has no budget")
            return local._send_json(**job)

    sampler = Remote("lab", "ibex", KEY, "http://127.0.0.1:9/")
    kernel, rows = kernel_on(sampler, InversionTest(3000), tmp_path), 2 * ROWS[:2, :2]
    with pytest.raises(JobFailedError, match=r"\[hidden\] has no budget"):
        kernel(rows)
    assert abs(kernel(rows) - QuantumKernel(ONE_LAYER, "exact")(rows)).max() < 0.05
    # A check of bit order, a calibration, three circuits in two parts each, and the failed one.
    assert len(sent) == 2 + 2 + 6 + 1 and max(shots for _, shots in sent) == 2000
    ranges = {("R", "theta"): 1, ("R", "phi"): 2, ("RXX", "theta"): 0.5}
    for gate in (gate for circuit, _ in sent for gate in circuit):
        assert all(
            0 <= gate[a] <= most for (kind, a), most in ranges.items() if kind == gate["operation"]
        )


@given(st.floats(-3, 3), st.floats(-3, 3))
def test_angles_brought_within_aqts_ranges_make_the_same_gate(turn, axis):
    from qanom.backends.vendors.aqt import _within_range

    a, b = cirq.LineQubit.range(2)
    for op in (cirq.XX(a, b) ** turn, cirq.PhasedXPowGate(phase_exponent=axis, exponent=turn)(a)):
        same = cirq.Circuit(_within_range(op)).unitary()
        cirq.testing.assert_allclose_up_to_global_phase(same, cirq.unitary(op), atol=1e-9)


def test_pasqals_sampler_brings_its_device():
    pasqal = pytest.importorskip("cirq_pasqal")

    class Local(pasqal.PasqalSampler):
        def _send_serialized_circuit(self, serialization_str, repetitions=1):
            circuit = cirq.read_json(json_text=serialization_str)
            return cirq.Simulator(seed=0).run(circuit, repetitions=repetitions)

    device = pasqal.PasqalVirtualDevice(1.1, pasqal.TwoDQubit.rect(1, 3))
    backend, job = (
        resolve_backend(Local("http://127.0.0.1:9", device=device)),
        replace(JOB, shots=4000),
    )
    assert_drawn_from(backend.run(job).shots, template_probabilities(job))


# Engine


def selector_of(job):
    chosen = job.body.scheduling_config.processor_selector.device_config_selector
    return chosen.run_name or chosen.snapshot_id, chosen.config_alias


def test_engine_places_by_the_configuration_that_it_runs_on(mock_of):
    mock = mock_of("engine")
    usual = resolve_backend(mock.name)
    (best,) = usual.run(JOB).details["placement"]
    spoilt = {(cirq.GridQubit(*map(int, name.split("_"))),): [0.4] for name in best}
    mock.configs["weekly", "small"] = engine_calibration(one_error=spoilt)
    by_name = resolve_backend(mock.name, device_config_name="small", run_name="weekly")
    sampler = cirq_google.Engine("lab").get_sampler("willow", "small", cirq_google.Run("weekly"))
    assert by_name.identity() == resolve_backend(sampler).identity() != usual.identity()
    assert not set(best) & set(
        resolve_backend(sampler).run(replace(JOB, id="def")).details["placement"][0]
    )
    assert list(map(selector_of, mock.jobs)) == [("nightly", "default"), ("weekly", "small")]
    with pytest.raises(QanomError, match="no configuration with run_name 'never'"):
        resolve_backend(mock.name, run_name="never").snapshot()


def test_a_users_engine_neither_streams_nor_retries_and_is_left_as_it_was(mock_of, capsys):
    mock, engine = mock_of("engine"), cirq_google.Engine("lab")
    backend = resolve_backend(engine.get_processor("willow"))
    handle = backend.submit(JOB)  # the mock has no stream
    mock.faults["poll"] = [Fault(503, f"token {KEY}")] * 5
    with pytest.raises(BackendError, match="not available"):
        backend.fetch(handle)
    assert len(mock.faults["poll"]) == 4 and capsys.readouterr().err == ""
    assert engine.context.enable_streaming and engine.context.client.verbose


def test_a_conflict_means_that_engine_has_the_job(mock_of):
    mock = mock_of("engine")
    backend = resolve_backend(mock.name)
    assert backend.submit(JOB) == backend.submit(JOB) and len(mock.jobs) == 1


def test_a_failed_job_gives_engines_error_code(mock_of):
    mock = mock_of("engine")
    mock.failing = {0: "warming up"}
    with pytest.raises(JobFailedError, match="SYSTEM_ERROR: warming up"):
        resolve_backend(mock.name).run(JOB)


def test_a_circuit_longer_than_40_microseconds_is_refused(mock_of):
    mock = mock_of("engine")
    for gate in mock.device.valid_gates:
        gate.gate_duration_picos = 1_000_000
    backend = resolve_backend(mock.name)
    backend.check(JOB.template, 10, "outcomes")
    with pytest.raises(QanomError, match=r"takes \d+\.0 µs, and the limit is 40"):
        backend.check(job_of(InversionTest(), 2, IQPFeatureMap(layers=6)).template, 10, "outcomes")

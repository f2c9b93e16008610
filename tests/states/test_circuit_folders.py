"""Circuits from Qiskit and from files, through the commands that tables have."""

import json
import subprocess
import sys
from pathlib import Path

import cirq
import numpy as np
import pandas as pd
import pytest
import xarray

from qanom import QanomError, StateDetector, load, open_run
from tests.cli.test_jobs import QUEUE, check_fresh_shots_are_sent_once_and_then_used
from tests.states.test_measuring import QUBITS, ghz

HEADER = 'OPENQASM 2.0; include "qelib1.inc"; qreg q[3]; creg c[3];'
ANGLES = np.linspace(0, 0.2, 22)


@pytest.fixture
def lab(qanom):
    """21 normal circuits, and one with a fault on qubit 0."""
    circuits = [*map(ghz, ANGLES[:21]), ghz(ANGLES[21]) + cirq.ry(1.2)(QUBITS[0])]
    Path("states").mkdir()
    for number, circuit in enumerate(circuits):
        cirq.to_json(circuit + cirq.measure(*QUBITS), f"states/s{number}.json")
    qanom.circuits = circuits
    return qanom


def test_qiskits_circuits_and_qasm_keep_their_qubits():
    qiskit = pytest.importorskip("qiskit")
    circuit = qiskit.QuantumCircuit(3)
    circuit.x(0)
    circuit.h(1)
    circuit.s(1)
    circuit.measure_all()
    text = HEADER + "x q[0]; h q[1]; s q[1]; measure q -> c;"
    for states in (circuit, text, [circuit, text]):
        assert (
            StateDetector().measure(states).expectations(["ZII", "IYI", "IIZ"]) == [-1, 1, 1]
        ).all()
    with pytest.raises(QanomError, match="State 1 measures mid-way"):
        StateDetector().measure([text, text + "cx q[0], q[1];"])


@pytest.mark.parametrize("protocol", ["pauli", "bell", "swap"])
def test_a_folder_gives_what_the_detector_gives(lab, protocol):
    options = f"states --train-rows 0:20 --protocol {protocol} --shots 270"
    planned = lab(f"plan {options} --price-per-shot 0.01")
    summary, scores = lab(f"run {options} -o run"), pd.read_csv("run/scores.csv")
    assert planned["shots"] == summary["new_shots"] == round(100 * planned["cost"])
    assert scores["source"].tolist() == ["s20.json", "s21.json"] and scores["anomaly"][1]
    detector = StateDetector(270, protocol=protocol).fit(lab.circuits[:20])
    assert np.allclose(scores["score"], -detector.score_samples(lab.circuits[20:]))
    assert lab("info run")["complete"] and lab("plan -o run")["shots_to_send"] == 0
    assert lab("run -o run --no-report")["new_shots"] == 0

    cirq.to_json(later := ghz(0.7), "later.json")
    assert lab("score run later.json -o new.csv")["new_circuits"] > 0
    assert np.allclose(pd.read_csv("new.csv")["score"], -detector.score_samples([later]))
    assert lab("export run --what run -o whole.h5")["shots"] == summary["shots"]
    assert lab("export run --what run --with-scored -o all.h5")["shots"] > summary["shots"]
    lab("analyze whole.h5 -o again --no-report")
    pd.testing.assert_frame_equal(pd.read_csv("again/scores.csv"), scores)
    if protocol == "bell":
        lab("export run --what shadows -o shots.npz")
        lab("import shots.npz -o copy")
        lab("analyze copy --protocol bell --train-rows 0:20 --no-report")
        assert np.allclose(pd.read_csv("copy/scores.csv")["score"], scores["score"], atol=1e-4)
        return
    lab("export run -o kernel.h5")
    assert xarray.load_dataset("kernel.h5")["value"].sel(row="s0.json", column="s1.json") > 0.8


def test_analysis_needs_neither_cirq_nor_the_files(lab):
    cirq.to_json(ghz() + cirq.amplitude_damp(0.5)(QUBITS[1]), "states/s22.json")
    lab("run states --train-rows 0:20 -o run --no-report")
    first = Path("run/scores.csv").read_text()
    Path("states").rename("gone")
    code = (
        "import sys; from qanom.cli import main\n"
        "main(['analyze', 'run', '--no-report'], standalone_mode=False)\n"
        "assert 'cirq' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
    assert Path("run/scores.csv").read_text() == first
    assert open_run("run").shadows.purity()["value"][-1] < 0.85
    assert "qanom run -o run --shots 600" in lab.refuses("analyze run --shots 600")
    assert lab("run -o run --shots 600 --no-report")["new_shots"] == 23 * 100


def test_a_folder_may_grow_but_not_change(lab):
    lab("run states --train-rows :20 -o run --no-report")
    cirq.to_json(ghz(0.5), "states/s22.json")
    assert lab("run states -o run --no-report")["new_shots"] == 500
    assert lab("info run")["scored_rows"] == 3
    assert "--protocol pauli" in lab.refuses("run -o run --protocol bell")
    cirq.to_json(ghz(0.5), "states/s3.json")
    assert "other circuits" in lab.refuses("run states -o run")


def test_jobs_are_left_in_a_queue_and_collected(lab):
    line = "run states --train-rows 0:20 --protocol bell --backend manual --max-shots 99999 -o run"
    assert lab(f"{line} --no-wait --mitigation none")["pending_jobs"] > 0
    assert lab("info run")["pending_jobs"] > 0 and not Path("run/scores.csv").exists()
    qiskit = pytest.importorskip("qiskit")
    counts = {}
    for file in Path("run/outbox").rglob("*.qasm"):
        circuit = qiskit.QuantumCircuit.from_qasm_file(file)
        job = qiskit.primitives.StatevectorSampler(seed=len(counts)).run([circuit], shots=500)
        counts[file.stem] = job.result()[0].join_data().get_counts()
    Path("counts.json").write_text(json.dumps(counts))
    lab("import counts.json --bit-order little -o run")
    assert lab(f"{line} --no-report")["rows"] == 2 and pd.read_csv("run/scores.csv")["anomaly"][1]


def test_fresh_shots_of_later_circuits_are_asked_for_once_and_then_used(lab):
    Path("cloud").mkdir()
    Path("cloud/open").touch()
    lab(f"run states --train-rows 0:20 --shots 270 -o run --no-report {QUEUE}")
    cirq.to_json(ghz(0.7), "later.json")
    line = f"score run later.json -o new.csv {QUEUE}"
    first = lab(line)
    assert first["new_shots"] >= 270 and "--fresh" not in lab.stderr
    assert lab(line)["oldest_shots"] == first["oldest_shots"] and "--fresh" in lab.stderr

    check_fresh_shots_are_sent_once_and_then_used(lab, line, first)


def test_an_exported_run_of_circuits_scores_further_ones_from_python(lab):
    lab("run states --train-rows 0:20 -o run --no-report")
    lab("export run --what run -o whole.h5")
    cirq.to_json(later := ghz(0.7), "later.json")
    assert "First make it a folder" in lab.refuses("score whole.h5 later.json -o new.csv")
    lab("score run later.json -o new.csv")
    assert np.allclose(pd.read_csv("new.csv")["score"], -load("whole.h5").score_samples([later]))


def exported_circuits(folder):
    return list(map(cirq.read_json, sorted(Path(folder).glob("circuit-*.json"))))


def test_exported_circuits_prepare_their_states_before_and_after_they_are_measured(lab):
    line = "run states --train-rows 0:20 --no-report"
    lab(f"{line} --backend manual --max-shots 99999 --no-wait -o waiting")
    cirq.to_json(ghz() + cirq.amplitude_damp(0.5)(QUBITS[1]), "states/s22.json")
    lab(f"{line} -o done")
    for run in ("waiting", "done"):
        lab(f"export {run} --what circuits --limit 1000 -o {run}-out")
        circuits = exported_circuits(f"{run}-out")
        assert len(circuits) == 22 * 27
        assert all(any(len(op.qubits) == 2 for op in each.all_operations()) for each in circuits)


def test_lanes_and_pins_and_a_parameter_in_the_names(qanom):
    Path("sweep").mkdir()
    for angle in np.linspace(-1, 1, 11):
        cirq.to_json(
            cirq.Circuit(cirq.ry(2.0 * (angle > 0.3))(QUBITS[0])), f"sweep/g{angle:.1f}.json"
        )
    options = "sweep --boundaries --backend rainbow --lanes 2 --pin-qubits 4_2,6_3"
    assert qanom(f"plan {options}")["device_circuits"] < 33
    (found,) = qanom(f"run {options} -o run --no-report")["boundaries"]
    assert (found["low"], found["high"]) == (0.2, 0.4)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("bad.json", "{", "bad.json cannot be read"),
        ("bad.json", '{"author": "me"}', "bad.json holds no circuit"),
        (
            "bad.json",
            cirq.to_json(ghz() + cirq.measure(QUBITS[0]) + ghz()),
            "bad.json measures mid",
        ),
        (
            "t.json",
            cirq.to_json(cirq.Circuit(cirq.H(QUBITS[0]))),
            "t.json has 1 qubits and s0.json",
        ),
        ("bad.qasm", HEADER + "what q[0];", "bad.qasm: "),
        ("bad.qasm", HEADER + "measure q[0] -> c[0]; cx q[0], q[1];", "bad.qasm measures mid-way"),
        ("bad.qasm", HEADER + "measure q[0] -> c[0]; if (c==1) x q[1];", "bad.qasm"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_named_before_anything_runs(lab, name, text, message):
    if name.endswith("qasm"):
        pytest.importorskip("qiskit")
    Path("states", name).write_text(text)
    assert message in lab.refuses("run states --train-rows 0:20 -o run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run states", "--train-rows 0:11"),
        ("run states --train-rows 0:2", "too few"),
        ("run states --train-rows 0:20 --nu 0.1", "--nu does not apply"),
        ("run states --train-rows 0:20 --false-alarm-rate none", "between 0 and 1"),
        ("run states --train-rows 0:20 --max-shots 100", "100"),
        ("run states --boundaries --protocol swap", "pauli or bell"),
        ("run plant.csv --train-rows 0:20", "not to a table"),
        ("plan states --budget 1000", "--budget does not apply"),
    ],
)
def test_refusals(lab, line, message):
    assert message in lab.refuses(f"{line} -o run")
    assert not Path("run").exists()


def test_the_measured_circuits_of_a_folder_are_exported(lab):
    lab("run states --train-rows 0:20 --protocol bell -o run --no-report")
    assert lab("export run --what circuits -o out")["circuits"] == 22
    index, purities = pd.read_csv("out/circuits.csv"), []
    for name in index["circuit"]:
        circuit = cirq.read_json(f"out/{name}.json")
        chances = abs(circuit.final_state_vector(ignore_terminal_measurements=True)) ** 2
        first, second = np.divmod(np.arange(len(chances)), 1 << len(QUBITS))
        purities.append(chances @ (-1.0) ** np.bitwise_count(first & second))
    assert np.allclose(purities, 1, atol=1e-5)


@pytest.fixture
def chains(qanom):
    qubits = cirq.LineQubit.range(5)
    Path("states").mkdir()
    for number, name in enumerate([*(f"states/s{n}" for n in range(5)), "later"]):
        turn = cirq.ry(1 + number / 20)(qubits[0])
        cirq.to_json(cirq.Circuit(turn, map(cirq.CNOT, qubits, qubits[1:])), f"{name}.json")
    return qanom


@pytest.mark.parametrize(
    ("first", "then", "settings"),
    [("--locality 4", "--locality 2", 81), ("--kernel shadow", "--kernel marginals", 162)],
)
def test_stored_bases_serve_every_analysis_that_they_show(chains, first, then, settings):
    chains(f"run states --train-rows 0:4 --shots 162 {first} -o run --no-report")
    assert chains(f"analyze run {then} --no-report")["shots"] == 5 * 162
    scores = pd.read_csv("run/scores.csv")["score"]
    chains("export run --what shadows -o shots.npz")
    chains("import shots.npz -o copy")
    chains(f"analyze copy --train-rows 0:4 {then} --no-report")
    assert np.allclose(pd.read_csv("copy/scores.csv")["score"], scores, atol=1e-4)
    assert chains("score run later.json -o new.csv")["new_circuits"] == settings
    assert chains(f"run -o run {then} --no-report")["new_shots"] == 0


def test_other_states_in_a_store_of_random_bases_get_an_array(tmp_path):
    detector = StateDetector(54, "noisy", tmp_path)
    detector.set_params(kernel="shadow").measure([ghz(0.1)])
    assert detector.set_params(kernel="marginals").plan([ghz(0.2)]).circuits < 54


def test_an_analysis_with_fewer_shots_than_bases_and_the_export_of_all(chains):
    chains("run states --train-rows 0:4 --shots 54 -o run --no-report")
    assert chains("analyze run --shots 20 --no-report")["shots"] == 5 * 20
    assert chains("export run --what shadows -o shots.npz")["shots"] == 5 * 54


def test_a_plan_for_boundaries_trains_on_nothing(lab):
    assert lab("plan states --boundaries")["training_rows"] == 0

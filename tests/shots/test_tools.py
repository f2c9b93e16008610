"""Each tool's files and objects are read by that tool's convention.

Qiskit, IBM's runtime and Cirq write their own here. PennyLane's object follows its
shadows/classical_shadow.py, and RandomMeas.jl's file its `export_MeasurementGroup`.
"""

import json
from pathlib import Path
from types import SimpleNamespace

import cirq
import numpy as np
import pytest
import sympy
from scipy.stats import unitary_group

from qanom import QanomError, Shadows, StateDetector, open_run
from qanom.shots.importers import read_shots
from tests.states.physics import sample

# No reversal, flip or shift of the qubits leaves it alone, and it needs two bytes.
PATTERN = [1, 1, 0, 1, 0, 0, 0, 0, 0, 1, 0]
# Qubit 0 along -Z, 1 along +X and 2 along +Y.
KET = cirq.kron([0, 1], [1, 1], [1, 1j]).ravel() / 2
WORDS, VALUES = ["ZII", "IXI", "IIY"], [-1, 1, 1]


def read(text, **options):
    Path("result.json").write_text(text)
    return read_shots(Path("result.json"), **options).measurements


@pytest.fixture
def qiskit(qanom):
    return pytest.importorskip("qiskit")


def prepared(qiskit, order):
    """Qubits 0 and 1 go to the register a, and the others to b."""
    registers = {"a": qiskit.ClassicalRegister(2, "a"), "b": qiskit.ClassicalRegister(9, "b")}
    circuit = qiskit.QuantumCircuit(qiskit.QuantumRegister(11), *map(registers.get, order))
    circuit.x(np.flatnonzero(PATTERN).tolist())
    circuit.measure(range(11), [*registers["a"], *registers["b"]])
    return circuit


def test_a_qiskit_result(qiskit):
    simulator = pytest.importorskip("qiskit_aer").AerSimulator()
    result = simulator.run([prepared(qiskit, "ab"), prepared(qiskit, "ba")], shots=5).result()
    shots = read(text := json.dumps(result.to_dict(), default=str))
    assert shots.counts.tolist() == [[5, 5]] and (shots.bits == PATTERN).all()
    assert shots.names[:3] == ("a[0]", "a[1]", "b[0]")
    assert (read(json.dumps([result.get_counts(0)]), bit_order="little").bits == PATTERN).all()
    with pytest.raises(QanomError, match="Leave out --bit-order big"):
        read(text, bit_order="big")


def test_a_result_of_the_ibm_runtime(qiskit):
    encoder = pytest.importorskip("qiskit_ibm_runtime").RuntimeEncoder
    swept, turn = prepared(qiskit, "ba"), qiskit.QuantumCircuit(1)
    turn.rz(qiskit.circuit.Parameter("t"), 0)
    swept.compose(turn, [0], front=True, inplace=True)
    pubs = [prepared(qiskit, "ab"), (swept, [[0.1], [0.2]], 7)]
    result = qiskit.primitives.StatevectorSampler(default_shots=5).run(pubs).result()
    shots = read(json.dumps({"monday": result, "friday": result}, cls=encoder))
    assert shots.counts.tolist() == [[5, 7, 7]] * 2 and (shots.bits[shots.taken] == PATTERN).all()


def test_a_bit_array_in_an_array_file(qiskit):
    circuit = prepared(qiskit, "ab")
    joined = qiskit.primitives.StatevectorSampler().run([circuit], shots=4).result()[0].join_data()
    for array in (joined.array, joined.to_bool_array()):
        np.savez("bits.npz", bits=array[None, None])
        assert (read_shots(Path("bits.npz"), 11, "little").measurements.bits == PATTERN).all()


def test_qiskit_states(qiskit):
    def state(fault):
        circuit = qiskit.QuantumCircuit(4)
        circuit.rx(fault, 0)
        circuit.h(1)
        circuit.s(1)
        return qiskit.quantum_info.Statevector(circuit)

    detector = StateDetector().fit([state(0)] * 19)
    faulty = [state(1.5), qiskit.quantum_info.DensityMatrix(state(1.5))]
    assert detector.reasons(faulty) == ["q0"] * 2 and detector.reasons(faulty[1]) == ["q0"]
    assert detector.measure(state(np.pi)).expectations(["ZIII", "IYII"]).tolist() == [[-1, 1]]


@pytest.mark.parametrize("qubits", [cirq.LineQubit.range(11), cirq.GridQubit.rect(1, 11)])
def test_cirq_results(qanom, qubits):
    flips = cirq.Circuit(cirq.X(qubit) ** bit for qubit, bit in zip(qubits, PATTERN, strict=True))
    shuffled = list(np.random.default_rng(0).permutation(qubits))
    ways = cirq.measure(*shuffled), cirq.measure_each(*shuffled), cirq.measure(*qubits, key="m")
    results = [cirq.Simulator().run(flips + way, repetitions=3) for way in ways]
    shots = read(cirq.to_json(results))
    assert shots.counts.tolist() == [[3, 3, 3]] and (shots.bits == PATTERN).all()
    assert shots.names == tuple(map(str, qubits))
    with pytest.raises(QanomError, match="two readings"):
        read(cirq.to_json([[result] for result in results]))
    sweep = cirq.Simulator().run_sweep(flips + ways[2], cirq.Points(sympy.Symbol("t"), [0, 1]), 3)
    assert read(cirq.to_json([sweep] * 3)).counts.shape == (3, 2)


def test_files_are_matched_by_the_names_of_their_qubits(qanom):
    bits, names = np.tile(PATTERN, (1, 2, 3, 1)), np.array([f"ion {k}" for k in range(11)])
    np.savez("a.npz", bits=bits, qubits=names, time=0)
    np.savez("b.npz", bits=np.roll(bits, 3, axis=3), qubits=np.roll(names, 3), time=1)
    np.savez("c.npz", bits=1 - bits, qubits=[*names[1:], "ion 11"])
    qanom("import a.npz b.npz --same-settings -o run")
    assert open_run("run").measurements.bits.tolist() == [bits[0].tolist()] * 2
    assert "ion 11 in place of ion 0" in qanom.refuses("import c.npz --same-settings -o run")


def test_circuits_on_partly_other_qubits_are_refused():
    first, shifted = (cirq.Circuit(cirq.H.on_each(cirq.LineQubit.range(k, k + 3))) for k in (0, 1))
    detector = StateDetector(27).fit([first] * 3)
    for call in (
        lambda: detector.predict([shifted]),
        lambda: detector.fit([first] * 3 + [shifted]),
    ):
        with pytest.raises(QanomError, match=r"q\(.\) in place of q\(.\)"):
            call()
    assert detector.usage.shots == 3 * 27


def test_pennylane_wires():
    rng = np.random.default_rng(0)
    bases = rng.integers(0, 3, (60, 3))
    bits = sample(KET, bases, rng)
    parts = [
        SimpleNamespace(bits=bits[:, wires], recipes=bases[:, wires], wire_map=wires)
        for wires in ([2, 0, 1], [0, 1, 2])
    ]
    assert Shadows.concatenate(parts).expectations(WORDS).tolist() == [VALUES] * 2


@pytest.mark.parametrize("written", [lambda index: index, lambda index: 2 - index])
def test_random_meas(qanom, written):
    rng, turns = np.random.default_rng(0), unitary_group.rvs(2, 120, 0).reshape(40, 3, 2, 2)
    outcomes = np.array([rng.choice(8, 500, p=abs(cirq.kron(*u) @ KET) ** 2) for u in turns])
    index = 1 + (outcomes[..., None] >> [2, 1, 0] & 1)  # Julia counts |0⟩ as 1
    arrays = {"measurement_results": written(index), "measurement_settings": turns}
    np.savez(
        "group.npz", N=3, NU=40, NM=500, **{k: np.asfortranarray(v) for k, v in arrays.items()}
    )
    qanom("import group.npz -o run")
    assert abs(open_run("run").shadows.expectations(WORDS) - VALUES).max() < 4 * np.sqrt(3 / 20_000)


def test_shadows_as_text(qanom):
    Path("shots.txt").write_bytes(b"\xef\xbb\xbf3\r\nZ -1 X 1 X -1 \r\n\r\nX 1 X +1 Y 1\r\n")
    qanom("import shots.txt -o run")
    assert open_run("run").shadows.expectations(WORDS).tolist() == [VALUES]

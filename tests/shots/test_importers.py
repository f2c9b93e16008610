"""Shots from elsewhere, in the layouts that other packages write."""

import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import unitary_group

from qanom import QanomError, estimate_overlaps
from qanom.shots.importers import read_shots
from qanom.states.overlaps import overlaps_of


def ghz_shots(n_settings=200, n_shots=60):
    rng, state = np.random.RandomState(0), np.array([1, 0, 0, 0, 0, 0, 0, 1]) / 2**0.5
    turns = unitary_group.rvs(2, 3 * n_settings, random_state=rng).reshape(-1, 3, 2, 2)
    chances = [abs(np.kron(np.kron(a, b), c) @ state) ** 2 for a, b, c in turns]
    return np.array([[rng.choice(8, n_shots, p=p) for p in chances]])


GHZ = ghz_shots()
BITS = GHZ[..., None] >> np.array([2, 1, 0]) & 1
REVERSED = [0, 4, 2, 6, 1, 5, 3, 7]


def counts(spell):
    return [Counter(map(spell, shots)) for shots in GHZ[0].tolist()]


@pytest.fixture
def read(tmp_path):
    def save_and_read(content, n_qubits=None, bit_order="big"):
        arrays = isinstance(content, dict) and any(hasattr(v, "shape") for v in content.values())
        path = tmp_path / ("shots.npz" if arrays else "shots.json")
        np.savez(path, **content) if arrays else path.write_text(json.dumps(content))
        return read_shots(path, n_qubits, bit_order).measurements

    return save_and_read


LAYOUTS = {
    "an unused register": ([counts("{:03b} 000".format)], None),
    "an unused first register": ([counts("00 {:03b}".format)], 3),
    "two registers": ([counts(lambda n: f"{n >> 1:02b} {n & 1}")], None),
    "unused bits": ([counts(lambda n: f"0{n >> 1:02b}0{n & 1}")], 3),
    "no leading zeros": ([counts("{:b}".format)], None),
    "0b": ([counts(bin)], 3),
    "decimal": ([counts(str)], 3),
    "one point": ({"counts": counts("{:03b}".format)}, None),
    "memory": ([[[f"{n:03b}" for n in shots] for shots in GHZ[0]]], None),
    "a Qiskit result without headers": (
        {"results": [{"data": {"counts": c}} for c in counts(lambda n: hex(8 * REVERSED[n]))]},
        3,
        None,
    ),
    "bits": ({"outcomes": BITS}, None),
    "bits of one point": (
        {"outcomes": BITS[0], "unitaries": np.tile(np.eye(2), (200, 3, 1, 1))},
        None,
    ),
    "booleans": ({"bits": BITS > 0}, None),
    "eigenvalues": ({"outcomes": 1.0 - 2 * BITS}, None),
    "Julia": ({"measurement_results": BITS[0] + 1}, None),
    "packed bytes": ({"outcomes": GHZ[..., None].astype(np.uint8)}, 3),
    "strings": ({"outcomes": np.vectorize("{:03b}".format)(GHZ)}, None),
    "histograms": ({"counts": (GHZ[..., None] == np.arange(8)).sum(axis=2)}, None),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_shots(read, layout):
    found = read(*LAYOUTS[layout])
    assert found.n_qubits == 3
    assert np.array_equal(np.sort(found.integers()), np.sort(GHZ))


@pytest.mark.parametrize(
    ("content", "n_qubits", "message"),
    [
        ([counts("{:03b}0".format)], None, "Bit 3 .* --qubits 3"),
        ([counts("{:03b}".format)], 2, "disagree"),
        ([counts(hex)], None, "Give --qubits"),
        ([counts("{:03b}x".format)], None, "all bitstrings"),
        ({"outcomes": BITS[0, :3, :20, :2]}, 2, r"\(point, setting, shot\), or one point's bits"),
        ({"outcomes": BITS[0, :3, :20, :2] + 1}, None, "two readings"),
        ({"bits": BITS[0]}, None, r"\(setting, shot, qubit\), or \(point, shot, qubit\)"),
        ({"bits": BITS, "bases": np.zeros((7, 3))}, None, "Every bit needs its basis"),
        ({"bits": np.zeros((1, 1, 2, 1025), bool)}, None, "from 1 to 1,024, not 1025"),
        ([[{"1" * 1025: 2}]], None, "from 1 to 1,024, not 1025"),
        ({"counts": np.full((1, 9, 4), 0.25)}, None, "whole numbers"),
    ],
)
def test_an_unclear_layout_is_refused(read, content, n_qubits, message):
    with pytest.raises(QanomError, match=message):
        read(content, n_qubits)


@pytest.mark.parametrize("width", [9, 64, 65, 1024])
@pytest.mark.parametrize("bit_order", ["big", "little"])
def test_wide_shots_keep_every_bit_in_its_place(read, width, bit_order):
    bits = np.random.default_rng(0).integers(0, 2, (2, 3, 4, width))
    written = bits if bit_order == "big" else bits[..., ::-1]
    strings = np.array(["".join(map(str, row)) for row in written.reshape(-1, width)])
    strings = strings.reshape(2, 3, 4)
    in_bytes = np.packbits(np.pad(written, [(0, 0)] * 3 + [(-width % 8, 0)]), axis=3)
    in_hex = [[{hex(int(s, 2)): 1 for s in shots} for shots in point] for point in strings]
    layouts = [{"bits": written}, {"outcomes": in_bytes}, {"outcomes": strings}, strings.tolist()]
    for content in (*layouts, in_hex):
        assert np.array_equal(read(content, width, bit_order).bits, bits)


def test_what_else_a_file_holds_tells_the_axes_of_its_bits(read):
    assert read({"bits": BITS[0], "time": np.arange(200)}).counts.shape == (200, 1)
    assert read({"bits": BITS[0], "bases": np.array("Z")}).counts.shape == (200, 1)
    assert read({"bits": BITS[0], "bases": np.array(["XYZ"] * 200)}).counts.shape == (1, 200)
    with pytest.raises(QanomError, match="XXZ has two readings"):
        read({"outcomes": GHZ, "bases": np.array(["XYZ"] * 200)}, bit_order="little")


def test_padding_is_left_out_or_refused(read):
    shots, time = np.arange(200) % 50 + 2, np.arange(200)
    assert (read({"bits": BITS[0], "shots": shots, "time": time}).n_shots == shots).all()
    assert read({"bits": BITS, "shots": np.array([1000])}).cost.shots == 200 * 60
    with pytest.raises(QanomError, match="numbers of shots do not fit"):
        read({"bits": BITS, "shots": shots[:7]})


def test_single_shots_under_pauli_unitaries_are_shadows(read):
    turns = np.tile([[0, 1], [1, 0]], (200, 3, 1, 1))  # they measure -Z
    found = read({"bits": BITS[:, :, :1], "unitaries": turns})
    assert (found.bases == 2).all() and (found.bits == 1 - BITS[:, :, :1]).all()


def test_python_refuses_two_readings_too():
    bell = np.random.default_rng(0).integers(1, 3, (3, 20, 2))
    with pytest.raises(QanomError, match="two readings"):
        estimate_overlaps(bell, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "number of qubits"), ("2\nX 1 Z -1\nX 1\n", "Line 3"), ("1\nQ 1\n", "X, Y and Z")],
)
def test_malformed_text_is_explained(tmp_path, text, message):
    (tmp_path / "shots.txt").write_text(text)
    with pytest.raises(QanomError, match=message):
        read_shots(tmp_path / "shots.txt")


def test_no_layout_gives_an_impossible_purity():
    pure = estimate_overlaps(BITS, 3)
    assert abs(pure.purity.item() - 1) < 3 * pure.purity_stderr.item()
    assert estimate_overlaps(8 * GHZ, 6, qubits=[0, 1, 2]).purity.item() == pure.purity.item()
    with pytest.raises(QanomError, match="Qubit 3, 4, 5 gave one result"):
        estimate_overlaps(8 * GHZ, 6)
    with pytest.raises(QanomError, match="which no state has"):
        estimate_overlaps(9 * GHZ, 6)  # measured into two registers
    with pytest.raises(QanomError, match="which no state has"):
        estimate_overlaps(np.tile([0, 7], (1, 20, 30)), 3)  # never rotated


def test_the_reported_unused_register(shared_cases):
    found = read_shots(shared_cases / "unused-register" / "counts.json", None, "little")
    assert overlaps_of(found.measurements).value.item() == pytest.approx(0.965, abs=5e-4)


keys = st.sampled_from(["0", "1", "01", "10", "1 0", "0x3", "7", "", "1" * 70, "counts", "results"])
leaves = st.integers(-1, 5) | st.floats() | st.none() | keys | st.just(10**30)
anything = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner))
plausible = st.lists(
    st.lists(st.dictionaries(keys, st.integers(0, 5), max_size=2), max_size=9), max_size=2
)


@settings(max_examples=200)
@given(anything | plausible, st.none() | st.integers(-1, 4))
def test_any_json_gives_shots_or_a_message(read, document, n_qubits):
    try:
        found = read(document, n_qubits)
    except QanomError as error:
        assert "cannot be read" not in str(error)
    else:
        assert found.weights().max() <= found.n_qubits and found.counts.min() >= 2


@st.composite
def arrays(draw):
    shape = draw(st.lists(st.sampled_from([2, 2, 2, 1, 3, 0]), max_size=4))
    values = draw(
        st.sampled_from([[0, 1], [0, 1, 2], [1, -1], [2], [0.5], ["X", "Z"], ["01", "1"]])
    )
    return np.resize(values, shape)


@settings(max_examples=150)
@given(
    st.dictionaries(
        st.sampled_from(["bits", "outcomes", "counts", "measurement_results"]),
        arrays(),
        min_size=1,
        max_size=1,
    ),
    st.dictionaries(st.sampled_from(["bases", "shots", "qubits", "time"]), arrays(), max_size=2),
    st.none() | st.integers(1, 3),
)
def test_any_arrays_give_shots_or_a_message(read, shots, others, n_qubits):
    try:
        found = read(shots | others, n_qubits)
    except QanomError as error:
        assert "cannot be read" not in str(error)
    else:
        assert found.weights().max() <= found.n_qubits and len(found.keys()) == len(found)

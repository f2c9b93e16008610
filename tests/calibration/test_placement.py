import json

import cirq
import cirq_google
import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qanom.backends.resolve import resolve_backend
from qanom.devices.calibration.placement import Chip, Workload
from qanom.devices.calibration.snapshot import CouplerMetrics, QubitMetrics, Snapshot
from qanom.devices.compilation import Target, compile_template
from qanom.errors import QanomError
from qanom.protocols import ProjectedKernel
from tests.compilation.jobs import backend_named, job_of

TEMPLATE = job_of(ProjectedKernel(), 3).template
GOOD = QubitMetrics(gate_error=1e-3, t1_micros=50, published_readout=(0.01, 0.02))


def line_workload(n):
    entanglers = {(site, site + 1): 3 + site for site in range(n - 1)}
    return Workload(np.full(n, 5), np.full(n, 4), np.full(n, 4), entanglers, range(n))


def line_chip(first=GOOD, coupler_errors=(0.0099, 0.01)):
    couplers = [
        CouplerMetrics(qubits=pair, gate_error=error)
        for pair, error in zip([("a", "b"), ("b", "c")], coupler_errors, strict=True)
    ]
    qubits = {"a": first, "b": GOOD, "c": GOOD}
    return Chip(Snapshot(device="line", qubits=qubits, couplers=couplers))


def chosen(**options):
    return resolve_backend("willow_pink", **options).forecast(TEMPLATE)["qubits"]


def test_the_search_finds_the_best_of_all_lines():
    snapshot = backend_named("rainbow").target.snapshot
    chip, workload = Chip(snapshot), line_workload(5)
    graph = nx.Graph([coupler.qubits for coupler in snapshot.couplers])
    matches = nx.isomorphism.GraphMatcher(graph, nx.path_graph(5)).subgraph_monomorphisms_iter()
    lines = [sorted(match, key=match.get) for match in matches]
    assert chip.place(workload, 1) == [max(lines, key=lambda line: chip.fidelity(workload, line))]


@pytest.mark.parametrize(
    "flaw",
    [
        {"gate_error": 0.01},
        {"t1_micros": 5.0},
        {"t2_micros": 5.0},
        {"incoherent_error": 0.001},
        {"published_readout": (0.01, 0.1)},
        {"measured_readout": (0.1, 0.02)},
        {"gate_error": None},
    ],
    ids=str,
)
def test_each_kind_of_error_moves_the_placement(flaw):
    assert set(line_chip().place(line_workload(2), 1)[0]) == {"a", "b"}
    flawed = line_chip(GOOD.model_copy(update=flaw))
    assert set(flawed.place(line_workload(2), 1)[0]) == {"b", "c"}


def test_predicted_fidelity_is_the_chance_of_no_error():
    waiting = (1 - 1 / 100_000) ** (4 * 25 + 4 * 32)
    expected = 0.99**3 * (0.999**5 * 0.985 * waiting) ** 2
    assert line_chip().fidelity(line_workload(2), "bc") == pytest.approx(expected)


def test_excluded_qubits_are_left_alone():
    best = chosen()
    assert not set(chosen(exclude_qubits=best)) & set(best)


def test_pinned_qubits_are_used_whether_all_some_or_more_than_needed():
    line = [cirq.GridQubit(9, column) for column in (4, 5, 6)]
    assert set(chosen(pin_qubits=line)) == {"9_4", "9_5", "9_6"}
    assert "9_4" in chosen(pin_qubits=("9_4",))
    assert set(chosen(pin_qubits=("9_4", "9_5", "9_6", "9_7"))) < {"9_4", "9_5", "9_6", "9_7"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pin_qubits": ("0_6", "12_6")}, "suit the pinned"),
        ({"pin_qubits": ("0_6", "0_7", "12_6")}, "suit the pinned"),
        ({"exclude_qubits": ("99_1",)}, "no qubit '99_1'"),
        ({"exclude_qubits": ("4_5",), "pin_qubits": ("4_5",)}, "both excluded and pinned"),
        ({"lanes": 36}, "36 separate groups of 3"),
        ({"lanes": 0}, "lanes must be"),
        ({"depolarizing": 0.1}, "does not take depolarizing"),
        ({"snapshot": "absent.json"}, "Cannot read the snapshot"),
    ],
)
def test_impossible_placements_are_refused(options, message):
    with pytest.raises(QanomError, match=message):
        chosen(**options)


def test_lanes_are_disjoint_and_the_best_comes_first():
    program = backend_named("willow_pink", lanes=3).program(TEMPLATE)
    assert len({qubit for lane in program.lanes for qubit in lane}) == 9
    assert list(program.fidelities) == sorted(program.fidelities, reverse=True)
    assert program.details()["placement"][0] == chosen()


def test_a_snapshot_file_steers_placement_and_is_part_of_the_identity(tmp_path):
    snapshot, path = backend_named("willow_pink").snapshot(), tmp_path / "today.json"
    spoilt = chosen()[1]
    snapshot["qubits"][spoilt]["measured_readout"] = [0.3, 0.3]
    path.write_text(json.dumps(snapshot))
    backend = resolve_backend("willow_pink", snapshot=str(path))
    assert spoilt not in backend.forecast(TEMPLATE)["qubits"]
    assert backend.snapshot() == snapshot
    assert backend.identity() != backend_named("willow_pink").identity()
    with pytest.raises(QanomError, match="does not have the qubits and couplers of weber"):
        resolve_backend("weber", snapshot=path).forecast(TEMPLATE)


@pytest.mark.parametrize(
    "text", ["", "[]", '{"device": "x"}', '{"device": "x", "qubits": {"0": {"gate_error": 2}}}']
)
def test_a_file_that_is_no_snapshot_is_refused(tmp_path, text):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(QanomError, match="is not a snapshot"):
        Snapshot.read(tmp_path / "other.json")


def graph_chip(graph, errors, **options):
    couplers = [
        CouplerMetrics(qubits=(str(a), str(b)), gate_error=error)
        for (a, b), error in zip(graph.edges, errors, strict=True)
    ]
    qubits = dict.fromkeys(map(str, graph), GOOD)
    return Chip(Snapshot(device="graph", qubits=qubits, couplers=couplers), **options)


@pytest.mark.parametrize("error", [None, 1.0])
def test_a_pair_without_a_working_gate_is_never_used(error):
    chip = line_chip(coupler_errors=(0.01, error))
    assert chip.place(line_workload(2), 1) and chip.place(line_workload(3), 1) is None


@pytest.mark.parametrize("lanes", ["auto", 2])
def test_the_best_lane_gives_way_where_it_would_strand_qubits(lanes):
    chip = graph_chip(nx.path_graph(4), [0.01, 0.001, 0.02])
    assert set(chip.place(line_workload(2), 1)[0]) == {"1", "2"}
    assert list(map(set, chip.place(line_workload(2), lanes))) == [{"0", "1"}, {"2", "3"}]


@pytest.mark.parametrize(("error", "lanes"), [(0.2, 2), (0.25, 1)])
def test_auto_stops_at_half_the_best_lanes_fidelity(error, lanes):
    chip = graph_chip(nx.Graph([(0, 1), (2, 3)]), [0.001, error])  # three gates: 0.51 and 0.42
    assert len(chip.place(line_workload(2), "auto")) == lanes


def test_auto_keeps_to_pinned_and_excluded_qubits():
    line, errors, pair = nx.path_graph(7), [0.01] * 6, line_workload(2)
    assert set(np.ravel(graph_chip(line, errors, pin=list("0123")).place(pair, "auto"))) == set(
        "0123"
    )
    assert "2" not in np.ravel(graph_chip(line, errors, exclude=["2"]).place(pair, "auto"))
    for qubit in "06":
        assert qubit in np.ravel(graph_chip(line, errors, pin=[qubit]).place(pair, "auto"))


@given(st.integers(0, 10**6))
def test_lanes_of_two_qubits_are_a_maximum_matching(seed):
    graph = nx.gnm_random_graph(12, 14, seed)
    errors = np.random.default_rng(seed).uniform(0.001, 0.005, 14)
    lanes = graph_chip(graph, errors).place(line_workload(2), "auto")
    assert nx.is_matching(graph, {(int(a), int(b)) for a, b in lanes})
    assert len(lanes) == len(nx.max_weight_matching(graph))


def engine_calibration(**changed):
    """The virtual device's metrics, under the names that a processor gives them."""
    published = cirq_google.engine.load_median_device_calibration("willow_pink")
    names = {
        "zero_error": "single_qubit_p00_error",
        "one_error": "single_qubit_p11_error",
        "sq_rb_pauli_error": "single_qubit_rb_pauli_error_per_gate",
        "cz_inferred_gate_error_pauli": "two_qubit_parallel_cz_gate_xeb_pauli_error_per_cycle",
    }
    metrics = {new: dict(published[old]) | changed.get(new, {}) for new, old in names.items()}
    return cirq_google.Calibration(metrics=metrics)


def willow(calibration):
    return Target.of("willow", backend_named("willow_pink").target.device, calibration=calibration)


def test_a_processors_metric_names_are_read():
    ours, virtual = willow(engine_calibration()), backend_named("willow_pink").target
    assert ours.snapshot.couplers == virtual.snapshot.couplers
    for name, qubit in ours.snapshot.qubits.items():
        assert qubit.published_readout == virtual.snapshot.qubits[name].published_readout
        assert qubit.gate_error == virtual.snapshot.qubits[name].gate_error
    assert compile_template(TEMPLATE, ours).forecast()["fidelity"] > 0.9


@pytest.mark.parametrize(("fit", "read"), [(-1e-4, 0.0), (float("nan"), None), (1.2, 1.0)])
def test_a_fit_that_is_no_probability_is_read(fit, read):
    calibration = engine_calibration(sq_rb_pauli_error={(cirq.GridQubit(4, 5),): [fit]})
    assert willow(calibration).snapshot.qubits["4_5"].gate_error == read


def test_placing_blindly_is_announced(caplog):
    willow(cirq_google.Calibration(metrics={"renamed_again": {(cirq.GridQubit(4, 5),): [0.1]}}))
    assert "(renamed_again), so qubits are chosen blindly" in caplog.text

import json

import cirq
import networkx as nx
import numpy as np
import pytest

from qanom.backends.resolve import resolve_backend
from qanom.calibration.placement import Chip, Workload
from qanom.calibration.snapshot import CouplerMetrics, QubitMetrics, Snapshot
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

import cirq
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qanom import IQPFeatureMap, QanomError, QuantumKernel
from qanom.backends.noisy import NoisyBackend
from qanom.backends.resolve import resolve_backend
from qanom.devices.calibration.placement import Chip
from qanom.devices.calibration.regions import best_line
from qanom.devices.compilation.schedule import side_by_side
from qanom.protocols import InversionTest, ProjectedKernel
from tests.backends.test_mps import LINE, rows
from tests.cli.conftest import qanom  # noqa: F401


@given(st.integers(0, 10**6))
def test_reordering_keeps_the_unitary(seed):
    rng, qubits = np.random.default_rng(seed), cirq.LineQubit.range(6)
    gates = rng.choice(
        [cirq.X, cirq.Z, cirq.CNOT, cirq.CZ, cirq.ZZ], 40, p=[0.1, 0.2, 0.05, 0.25, 0.4]
    )
    operations = [
        (gate ** rng.random()).on(*qubits[number % 5 :][: gate.num_qubits()])
        for number, gate in enumerate(gates)
    ]
    before, after = (
        cirq.Circuit(ops).unitary(qubits) for ops in (operations, side_by_side(operations))
    )
    assert np.allclose(before, after)


def test_a_lines_depth_does_not_grow_with_its_length():
    depths = {
        NoisyBackend().forecast(ProjectedKernel().template(LINE, n))["depth"] for n in (6, 40)
    }
    assert len(depths) == 1 and depths.pop() <= 45


def test_the_longest_line_on_fez_is_found():
    pytest.importorskip("qiskit_ibm_runtime")
    chip = Chip(resolve_backend("ibm:fake_fez").target.snapshot)
    line, none = (chip._region(best_line, length, chip.usable) for length in (122, 123))
    assert len(set(line)) == 122 and np.isfinite(chip.coupling[line[:-1], line[1:]]).all()
    assert not none


def test_a_long_line_holds_pinned_qubits_and_avoids_excluded_ones():
    backend = resolve_backend("weber", pin_qubits=["0_5", "9_4"], exclude_qubits=["4_5"])
    used = backend.forecast(ProjectedKernel().template(LINE, 20))["qubits"]
    assert {"0_5", "9_4"} <= set(used) and "4_5" not in used


@pytest.mark.parametrize("width", [5, 40])
def test_device_entanglement_takes_no_swap(width):
    kernel = QuantumKernel(IQPFeatureMap(1, entanglement="device"), "projected", "willow_pink")
    (experiment,) = kernel.experiments(width)
    pairs = experiment.feature_map.pairs(width)
    assert len(pairs) >= width - 1 + (width > 10) and set(np.ravel(pairs)) == set(range(width))
    assert kernel.lab.backend.forecast(experiment.template)["two_qubit_gates"] == 2 * len(pairs)


def test_a_run_keeps_the_devices_couplers(qanom):  # noqa: F811
    line = "run plant.csv --label bad --no-report --entanglement device --qubits 4 --components 1"
    first = qanom(f"{line} --backend rainbow -o run")
    assert qanom("analyze run --no-report")["threshold"] == first["threshold"]
    assert "lists its couplers" in qanom.refuses(f"{line} -o other")


def test_the_tolerance_is_read_from_stored_shots(tmp_path):
    product, X = (
        IQPFeatureMap(1, entanglement="none"),
        rows(12, 100, 0.15) * np.linspace(0.2, 1, 12)[:, None],
    )
    exact, pairs = np.prod(np.cos((X[:, None] - X) / 2) ** 2, axis=2), np.triu_indices(12, 1)
    found = QuantumKernel(product, "inversion", NoisyBackend(0, 0.05), tmp_path)(X)
    # P(at most 3 flips) is 0.26, and P(at most 4) is 0.44.
    again, strict = (
        QuantumKernel(product, InversionTest(tolerance=d), None, tmp_path, "depolarizing")
        for d in (4, 50)
    )
    assert np.allclose(again(X), found) and np.corrcoef(found[pairs], exact[pairs])[0, 1] > 0.9
    with pytest.raises(QanomError, match="as often as not"):
        strict(X)


def test_the_tolerance_is_0_where_that_serves():
    X, backend = rows(3, 20, 0.1), NoisyBackend(0, 0.01)
    auto, none = (QuantumKernel(LINE, InversionTest(300, d), backend)(X) for d in ("auto", 0))
    assert (auto == none).all()


def test_plan_says_whether_the_spread_stands_above_the_noise(qanom):  # noqa: F811
    line = "plan plant.csv --label bad --qubits 60 --components 1 --protocol inversion"
    assert qanom(line)["stands_above_noise"] and "spread" not in qanom.stderr
    assert not qanom(f"{line} --scale 40")["stands_above_noise"] and "spread" in qanom.stderr


@pytest.mark.parametrize(
    "protocol", [ProjectedKernel(100, gamma=0.02), InversionTest(100)], ids=repr
)
def test_the_forecast_is_what_the_shots_then_show(protocol):
    from qanom import JoinedViews
    from qanom.app.workflows.forecast import spread_over_noise

    X = rows(40, 16)
    detector = JoinedViews(QuantumKernel(protocol=protocol), n_qubits=16, n_components=1).fit(X)
    angles, pairs = detector.angles(X), np.triu_indices(40, 1)
    exact = ProjectedKernel(None, 0.02, "XYZ") if protocol.has_coordinates else "exact"
    truth, measured = (QuantumKernel(LINE, each)(angles)[pairs] for each in (exact, protocol))
    ratio = truth.std() / (measured - truth).std()
    assert spread_over_noise(detector, X, 1) == pytest.approx(ratio, rel=0.25)

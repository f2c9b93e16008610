"""Rows side by side on one chip: their lanes, their order, their calibration and their price."""

from dataclasses import replace

import cirq
import numpy as np
import pytest
from scipy import stats

from qanom import IQPFeatureMap, QuantumKernel, make_detector
from qanom.backends.rehearsal import RehearsalBackend
from qanom.backends.resolve import resolve_backend
from qanom.backends.sampler import SamplerBackend
from qanom.devices.calibration.snapshot import CouplerMetrics, QubitMetrics, Snapshot
from qanom.devices.compilation import Target
from qanom.errors import BudgetError, JobFailedError, PendingJobsError, QanomError
from qanom.mitigation import Mitigation
from qanom.protocols import InversionTest, ProjectedKernel
from qanom.store import FolderStore
from tests.compilation.jobs import backend_named
from tests.vendors.test_contract import ONE_LAYER, kernel_on

WILLOW = backend_named("willow_pink").target.device


def rows(count, width=2, seed=0):
    return np.random.default_rng(seed).normal(0, 0.5, (count, width))


class Uneven(RehearsalBackend):
    """Four pairs of qubits. The last loses 4% at each gate, and the one before overturns."""

    def identity(self):
        return {"name": "uneven"}

    def _load_target(self):
        qubits = dict.fromkeys("01234567", QubitMetrics())
        couplers = [CouplerMetrics(qubits=tuple(pair)) for pair in ("01", "23", "45", "67")]
        gates = cirq.CZTargetGateset(additional_gates=[cirq.ZPowGate])
        return Target(gates, snapshot=Snapshot(device="uneven", qubits=qubits, couplers=couplers))

    def _add_noise(self, circuit):
        def with_error(op):
            if len(op.qubits) == 2 and not cirq.is_measurement(op):
                first = min(op.qubits).x
                faults = {6: cirq.depolarize(0.04, 2)(*op.qubits), 4: cirq.rx(0.08)(op.qubits[0])}
                return [op, faults.get(first, [])]
            return op

        return cirq.Circuit(map(with_error, circuit.all_operations()))


class Unlevelled(Mitigation):
    def correct(self, block):
        return replace(block, reference=None, response=None)


def lanes_by_angle(run):
    store, found = FolderStore(run), {}
    for segment in map(store.get, store.names("segments")):
        points = segment["angles"][segment["left"]]
        found |= dict(zip(map(bytes, points), segment["lane"], strict=True))
    return found


def test_false_alarms_are_alike_on_every_lane(tmp_path):
    training, new = rows(400), rows(2000, seed=1)

    def alarms_by_lane(mitigation):
        detector = make_detector(
            backend=Uneven(lanes=4), components=1, training="clean", shots=1000
        )
        flagged = (
            detector.set_params(kernel__store=tmp_path, kernel__mitigation=mitigation)
            .fit(training)
            .predict(new)
            == -1
        )
        known = lanes_by_angle(tmp_path)
        lanes = np.array([known[bytes(point)] for point in detector.all_angles(new)])
        return np.bincount(lanes[flagged], minlength=4), np.bincount(lanes)

    alarms, counts = alarms_by_lane("auto")
    assert stats.chi2_contingency([alarms, counts - alarms]).pvalue > 0.001
    assert (alarms / counts < 0.1).all()
    alarms, counts = alarms_by_lane(["auto", Unlevelled()])
    assert stats.chi2_contingency([alarms, counts - alarms]).pvalue < 0.001


def test_a_pair_and_its_diagonal_on_unequal_lanes_give_the_kernel():
    X, layers = rows(12), IQPFeatureMap(layers=1)
    exact = QuantumKernel(layers, "exact")(X)
    kernel = QuantumKernel(layers, InversionTest(20_000), Uneven(lanes=4), keep="counts")
    error = kernel(X) - exact
    assert abs(error).max() < 0.025
    kernel.set_params(mitigation=["auto", Unlevelled()])
    assert abs(kernel(X) - exact).max() > 0.05


@pytest.mark.parametrize("protocol", [ProjectedKernel(), InversionTest(100)], ids=["rows", "pairs"])
def test_a_result_depends_neither_on_the_batch_size_nor_on_the_other_rows(protocol):
    backend, X = backend_named("willow_pink", lanes=3), rows(9)
    whole = QuantumKernel(ONE_LAYER, protocol, backend)(X)
    in_pieces = QuantumKernel(ONE_LAYER, protocol, backend, batch_size=4)
    np.testing.assert_allclose(in_pieces(X), whole, atol=1e-14)
    np.testing.assert_allclose(
        QuantumKernel(ONE_LAYER, protocol, backend)(X[:4:-1]), whole[:4:-1, :4:-1], atol=1e-14
    )


class Permuting(cirq.Sampler):
    """An ideal device that returns its bits in the order `order`, and counts what it runs."""

    def __init__(self, order=slice(None), stuck=()):
        self.order, self.stuck, self.shots = order, list(stuck), 0

    def run_sweep(self, program, params, repetitions=1):
        self.shots += len(params) * repetitions
        results = cirq.Simulator(seed=0).run_sweep(program, params, repetitions)
        bits = [result.measurements["m"][:, self.order].copy() for result in results]
        for array in bits:
            array[:, self.stuck] = 1
        return [cirq.ResultDict(measurements={"m": array}) for array in bits]


def on_sampler(sampler, lanes, **options):
    backend = SamplerBackend(sampler, device=WILLOW, lanes=lanes)
    return QuantumKernel(ONE_LAYER, ProjectedKernel(100), backend, **{"max_shots": 10**6} | options)


@pytest.mark.parametrize(
    ("lanes", "order", "message"),
    [
        (1, [1, 0], "reversed order"),
        (2, [3, 2, 1, 0], "reversed order: bit 0 of 4 holds qubit 3"),
        (2, [2, 3, 0, 1], "another order"),
        (3, [0, 1, 2, 3, 5, 4], "bit 4 of 6 holds qubit 5"),
    ],
)
def test_a_wrong_order_of_bits_is_found_before_any_row_is_paid_for(lanes, order, message, tmp_path):
    sampler = Permuting(order)
    with pytest.raises(JobFailedError, match=message):
        on_sampler(sampler, lanes, store=tmp_path)(rows(5))
    assert sampler.shots <= 600 and not FolderStore(tmp_path).names("segments")


def test_a_stuck_qubit_is_not_taken_for_a_wrong_order():
    with pytest.raises(QanomError, match="cannot be corrected"):
        on_sampler(Permuting(stuck=[1]), 2)(rows(5))


def test_lanes_wait_for_the_check_of_order_which_a_run_takes_once(mock_of, tmp_path):
    mock = mock_of("engine")
    mock.holding = True
    for _ in range(2):
        with pytest.raises(PendingJobsError, match="also sends 1 more job"):
            kernel_on(mock.name, InversionTest(250), tmp_path, lanes=2, wait=False)(rows(3))
    assert len(mock.jobs) == 1
    mock.holding = False
    kernel_on(mock.name, InversionTest(250), tmp_path, lanes=2)(rows(3))
    kernel_on(mock.name, InversionTest(250), tmp_path, lanes=2)(rows(4))
    assert len(mock.jobs) == 3


def test_shots_are_counted_as_the_device_runs_them(tmp_path):
    sampler, X = Permuting(), rows(60)
    kernel = on_sampler(sampler, 3, store=tmp_path)
    planned = kernel.lab.schedule(kernel.needs([(X, None)])).bill
    with pytest.raises(BudgetError):
        kernel.set_params(max_shots=planned.shots - 1)(X)
    kernel.set_params(max_shots=planned.shots)(X)
    assert kernel.lab.session.ledger.spent() == planned and sampler.shots == planned.shots
    extras = 600 + 5 * 10_000
    assert 60 * 300 / 3 <= planned.shots - extras < 60 * 300 / 2


def test_each_job_is_corrected_by_the_calibration_that_travelled_in_it(mock_of, tmp_path):
    mock = mock_of("engine")

    class Drifting(cirq.Sampler):
        """It misreads more with every job that Engine has finished."""

        def run_sweep(self, program, params, repetitions=1):
            results = cirq.Simulator(seed=0).run_sweep(program, params, repetitions)
            rate = 0.06 * len(FolderStore(tmp_path).names("segments"))
            for result in results:
                bits = result.measurements["m"]
                bits ^= np.random.default_rng(0).random(bits.shape) < rate
            return results

    mock.sampler, X = Drifting(), rows(100, 1)
    backend = resolve_backend(mock.name, max_circuits=40)
    kernel = kernel_on(backend, ProjectedKernel(2500, bases="X"), tmp_path)
    measured, _ = kernel.coordinates(X)
    assert [[len(sweep) for _, sweep, _ in mock.sweeps(job)] for job in mock.jobs] == [
        [38, 2],
        [38, 2],
        [24, 2],
    ]
    assert abs(measured - np.cos(X)).max() < 0.1
    assert abs(kernel.set_params(mitigation="none").coordinates(X)[0] - np.cos(X)).max() > 0.2


@pytest.mark.parametrize("stored", [True, False])
def test_max_cost_limits_a_run_as_max_shots_does(stored, mock_of, tmp_path):
    mock = mock_of("ionq")
    prices = {"max_shots": None, "price_per_job": 0.3, "price_per_shot": 0.08}
    kernel = kernel_on(mock.name, InversionTest(100), tmp_path if stored else None, **prices)
    for limit, message in [(None, "may cost money"), (24.89, r"to 24\.90 or more")]:
        with pytest.raises(BudgetError, match=message):
            kernel.set_params(max_cost=limit)(rows(2))
    assert not mock.jobs
    kernel.set_params(max_cost=24.9)(rows(2))  # three circuits
    with pytest.raises(BudgetError, match=r"24\.90 of the 40\.00 allowed are spent"):
        kernel.set_params(max_cost=40)(rows(3))
    assert len(mock.jobs) == 3


@pytest.mark.parametrize(
    "money",
    [
        {"max_cost": 5},
        {"max_cost": -1},
        {"price_per_shot": np.nan},
        {"price_per_job": "1"},
        {"shot_rate": 0},
    ],
    ids=str,
)
def test_money_that_makes_no_sense_is_refused(money):
    with pytest.raises(QanomError, match=r"needs a price|positive number"):
        QuantumKernel(protocol="inversion", **money)(rows(2))

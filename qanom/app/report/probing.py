"""Looks into a fitted detector for its report. The run's backend is never asked for a shot."""

from __future__ import annotations

import copy

import numpy as np
from sklearn.base import clone

from qanom.app.datasets import Split
from qanom.app.report.diagnostics import Convergence, KernelSample, rms_off_diagonal
from qanom.app.settings.parts import build_detector
from qanom.core.spec import TERMS, Spec
from qanom.detectors import Detector
from qanom.errors import QanomError
from qanom.feature_maps import IQPFeatureMap
from qanom.feature_maps.stored import StoredFeatureMap
from qanom.kernels import QuantumKernel
from qanom.store import MemoryStore

# Rows of the kernel to look at. Error bars on a wide register cost more.
_SAMPLE_ROWS, _CONVERGENCE_ROWS, _WIDE_SAMPLE_ROWS = 150, 40, 24
_WIDEST_SIMULATED = 10
# Circuits times amplitudes that a report may simulate: some tens of seconds.
_MOST_SIMULATED = 1e8
_GRID = 48


class NotSimulated(QanomError):
    """A part of the report is left out. The message says why."""


def _offline(kernel: QuantumKernel) -> QuantumKernel:
    return clone(kernel).set_params(backend=None, store=kernel.lab.store)


def kernel_sample(
    detector: Detector, train: np.ndarray, most: int = _SAMPLE_ROWS
) -> KernelSample | None:
    blocks = detector.measured_blocks()
    if not blocks or len(blocks[0].rows) < 2:
        return None
    count = most if detector.encoding_.width <= _WIDEST_SIMULATED else _WIDE_SAMPLE_ROWS
    rows = blocks[0].rows
    if (np.diff(rows) > 0).all():  # the first rows of a sorted table are all of one kind
        rows = np.random.RandomState(0).permutation(rows)
    table = train[rows[:count]]
    estimate = detector.kernel_among(table, _offline(detector.kernel_))
    purity = estimate.purity() if estimate.purity else None
    angles, width = detector.all_angles(table), detector.encoding_.width
    return KernelSample(table, angles, width, estimate.value, estimate.stderr(), purity)


def convergence(detector: Detector, sample: KernelSample) -> Convergence | None:
    kernel, rows = _offline(detector.kernel_), sample.rows[:_CONVERGENCE_ROWS]
    stored = kernel.resolved_protocol().get_params()
    if "shots" not in stored:
        return None

    def errors(name: str, divisors: tuple[int, ...], least: int) -> dict[int, float]:
        counts = {stored.get(name, 0) // divisor for divisor in divisors} - set(range(least))
        fewer = {n: clone(kernel).set_params(**{f"protocol__{name}": n}) for n in counts}
        return {
            n: rms_off_diagonal(detector.kernel_among(rows, k).stderr()) for n, k in fewer.items()
        }

    shares = kernel.experiments(detector.encoding_.width)[0].template.n_shares
    # Nine settings give every qubit three axes, which the projected estimator needs.
    return Convergence(
        errors("shots", (1, 2, 4, 8), max(2, shares)), errors("settings", (1, 3, 9), 9)
    )


def _check_affordable(detector: Detector, circuits: float) -> None:
    feature_map = detector.kernel_.resolved_feature_map()
    if isinstance(feature_map, StoredFeatureMap):
        raise NotSimulated("it needs the code of your feature map")
    n_qubits = feature_map.n_qubits(detector.encoding_.width)
    if n_qubits > _WIDEST_SIMULATED or circuits * 2**n_qubits > _MOST_SIMULATED:
        raise NotSimulated("the job is too large to simulate a second time")


def unentangled_scores(spec: Spec, split: Split, detector: Detector) -> np.ndarray:
    """Of the same detector with no entangling gates, sampled on the noiseless simulator."""
    if type(detector.kernel_.feature_map) is not IQPFeatureMap:
        raise NotSimulated("only the IQP feature map has a form without entanglement")
    _check_affordable(detector, detector.kernel_.usage.circuits)
    changes = {"entanglement": "none", "keep": "counts"} | dict.fromkeys(TERMS)
    store = MemoryStore(detector.kernel_.lab.store)
    twin = build_detector(spec.updated(changes), "statevector", store)
    twin.set_params(false_alarm_rate=twin.false_alarm_rate and 0.5)  # only its ranking is used
    try:
        return -twin.fit(split.train.features, times=split.train.times).score_samples(
            split.test.features
        )
    except ImportError:
        raise NotSimulated("building its circuit needs Cirq") from None


def score_grid(detector: Detector, split: Split) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """x, y and the fitted model's score around two-column data, with simulated shots."""
    circuits_a_row = detector.kernel_.usage.circuits / (len(split.train) + len(split.test))
    _check_affordable(detector, _GRID**2 * circuits_a_row)
    rows = np.vstack([split.train.features, split.test.features])
    low, high = rows.min(axis=0), rows.max(axis=0)
    margin = np.where(high > low, 0.05 * (high - low), 1 + 0.05 * np.abs(low))
    x, y = np.meshgrid(*np.linspace(low - margin, high + margin, _GRID).T)
    simulated, store = copy.copy(detector), MemoryStore(detector.kernel_.lab.store)
    simulated.kernel_ = clone(detector.kernel_).set_params(
        backend="statevector", store=store, keep="counts", **dict.fromkeys(TERMS)
    )
    try:
        return x, y, -simulated.score_samples(np.column_stack([x.flat, y.flat])).reshape(x.shape)
    except ImportError:
        raise NotSimulated("building its circuit needs Cirq") from None

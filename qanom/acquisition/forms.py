"""Reducing shots to counts, and drawing fewer shots from them."""

import numpy as np

from qanom.acquisition.experiment import Experiment
from qanom.measurements import Counts
from qanom.measurements.loops import histogram_is_smaller
from qanom.measurements.packed import packed_size
from qanom.protocols import SampledProtocol
from qanom.records import Cost, Form, Shots


def compact_form(experiment: Experiment, shots: int, calibrated: bool) -> Form:
    """The smallest form that the estimator can work from. Readout correction needs outcomes."""
    protocol, n_qubits = experiment.protocol, experiment.n_qubits
    whole = calibrated or protocol.reads_outcomes(n_qubits, experiment.noisy)
    if protocol.tally_width(n_qubits) is not None and not whole:
        return "tally"
    return "histogram" if histogram_is_smaller(protocol.n_measured(n_qubits), shots) else "outcomes"


def form_for(experiment: Experiment, shots: int) -> Form:
    """The form in which a job with that many shots a circuit is kept."""
    return "outcomes" if experiment.terms.keep == "bitstrings" else _counted(experiment, shots)


def _counted(experiment: Experiment, shots: int) -> Form:
    """The compact form on the experiment's own backend."""
    backend = experiment.session.backend
    calibrated = backend is not None and backend.calibrates
    return compact_form(experiment, shots, calibrated)


def stored_bytes(experiment: Experiment, cost: Cost) -> int:
    """About what that many circuits and shots take on disk."""
    protocol, n_qubits = experiment.protocol, experiment.n_qubits
    shots, n_bits = cost.shots // max(cost.circuits, 1), protocol.n_measured(n_qubits)
    forms = {form_for(experiment, shots)}
    if histogram_is_slight(n_bits, shots) and _counted(experiment, shots) == "histogram":
        forms.add("histogram")
    return cost.circuits * (sum(_size(protocol, n_qubits, n_bits, shots, f) for f in forms) + 20)


def histogram_is_slight(n_bits: int, shots: int) -> bool:
    """Such a one is stored beside the shots, so that an analysis need not count them again."""
    return histogram_is_smaller(n_bits, shots // 32)


def compact_bytes(experiment: Experiment, cost: Cost) -> int:
    """About what they take in memory, between being measured and being read."""
    protocol, n_qubits, backend = experiment.protocol, experiment.n_qubits, experiment.backend
    shots, n_bits = cost.shots // max(cost.circuits, 1), protocol.n_measured(n_qubits)
    form = compact_form(experiment, shots, backend.calibrates)
    return cost.circuits * (_size(protocol, n_qubits, n_bits, shots, form) + 8)


def _size(protocol: SampledProtocol, n_qubits: int, n_bits: int, shots: int, form: Form) -> int:
    if form == "outcomes":
        return shots * packed_size(n_bits)
    width = 1 << n_bits if form == "histogram" else protocol.tally_width(n_qubits) or 0
    return np.min_scalar_type(shots).itemsize * width


def compact(shots: Shots, experiment: Experiment, calibrated: bool) -> Shots:
    protocol, n_qubits = experiment.protocol, experiment.n_qubits
    most = int(shots.counts.max())
    form = compact_form(experiment, most, calibrated)
    if form == "outcomes" or shots.form in (form, "tally"):
        return shots
    data = shots.histogram() if form == "histogram" else protocol.tallied(shots, n_qubits)
    return Counts(form, data.astype(np.min_scalar_type(most)), shots.counts, shots.n_qubits)


def thin(shots: Shots, share: float | np.ndarray, rng: np.random.Generator) -> Shots:
    """A random share of each circuit's shots."""
    return shots.sample(rng, np.maximum(np.rint(share * shots.counts).astype(np.int64), 1))


def cache_key(experiment: Experiment, segment: str) -> tuple[str, bool]:
    """Of a segment's compact shots, whose form may depend on how they are read."""
    return segment, experiment.protocol.reads_outcomes(experiment.n_qubits, experiment.noisy)

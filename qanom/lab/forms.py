"""Reducing shots to counts, and drawing fewer shots from them."""

import numpy as np

from qanom.lab.experiment import Experiment
from qanom.measurements import Counts
from qanom.measurements.loops import histogram_is_smaller
from qanom.measurements.packed import packed_size
from qanom.records import Cost, Form, Shots


def form_for(experiment: Experiment, shots: int) -> Form:
    """The form in which a job with that many shots a circuit is kept."""
    return "outcomes" if experiment.terms.keep == "bitstrings" else _compact_form(experiment, shots)


def _compact_form(experiment: Experiment, shots: int, calibrated: bool | None = None) -> Form:
    """The smallest form that the estimator can work from. Readout correction needs outcomes.

    By default the shots are `calibrated` if the experiment's backend calibrates.
    """
    protocol, n_qubits = experiment.protocol, experiment.n_qubits
    calibrated = experiment.session.calibrates if calibrated is None else calibrated
    whole = calibrated or protocol.reads_outcomes(n_qubits, experiment.noisy)
    if protocol.tally_width(n_qubits) is not None and not whole:
        return "tally"
    return "histogram" if histogram_is_smaller(experiment.n_measured, shots) else "outcomes"


def histogram_is_slight(n_bits: int, shots: int) -> bool:
    """So small a histogram is stored beside the shots, and an analysis need not count them."""
    return histogram_is_smaller(n_bits, shots // 32)


def stored_bytes(experiment: Experiment, cost: Cost) -> int:
    """About what that many circuits and shots take on disk."""
    shots = cost.shots // max(cost.circuits, 1)
    forms = {form_for(experiment, shots)}
    slight = histogram_is_slight(experiment.n_measured, shots)
    if slight and _compact_form(experiment, shots) == "histogram":
        forms.add("histogram")
    return cost.circuits * (sum(_size(experiment, shots, form) for form in forms) + 20)


def compact_bytes(experiment: Experiment, cost: Cost) -> int:
    """About what they take in memory, between being measured and being read."""
    shots = cost.shots // max(cost.circuits, 1)
    return cost.circuits * (_size(experiment, shots, _compact_form(experiment, shots)) + 8)


def _size(experiment: Experiment, shots: int, form: Form) -> int:
    if form == "outcomes":
        return shots * packed_size(experiment.n_measured)
    tallies = experiment.protocol.tally_width(experiment.n_qubits) or 0
    width = 1 << experiment.n_measured if form == "histogram" else tallies
    return np.min_scalar_type(shots).itemsize * width


def compact(shots: Shots, experiment: Experiment, calibrated: bool) -> Shots:
    protocol, n_qubits, most = experiment.protocol, experiment.n_qubits, int(shots.counts.max())
    form = _compact_form(experiment, most, calibrated)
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

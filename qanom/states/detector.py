"""The outlier detector whose samples are quantum states."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from qanom.core.declaring import with_parameters
from qanom.core.limits import MAX_SHOTS_PER_CIRCUIT, check_choice, check_count
from qanom.detectors.rules import Verdicts
from qanom.detectors.threshold import Thresholded, check_rate
from qanom.errors import QanomError
from qanom.lab.measuring import UsesLab
from qanom.records import Cost
from qanom.shots import Measurements, Shadows
from qanom.shots.joining import check_same_kind, check_same_width, matched
from qanom.shots.physics import dataset
from qanom.shots.products import check_pairs
from qanom.shots.shadows import as_measurements, has_two_copies
from qanom.shots.two_copies import BellShots
from qanom.states import reasons
from qanom.states.bases import PauliBases, StateBases, ZBasis
from qanom.states.findings import Findings, StateModel
from qanom.states.kernels import KERNELS
from qanom.states.marginals import Marginals
from qanom.states.measuring import Round
from qanom.states.nearest import NearestModel
from qanom.states.pairs import PAIRED, PairModel, PairTest, pairs_of
from qanom.states.preparations import Preparations
from qanom.states.regions import Regions
from qanom.states.surprise import SurpriseModel
from qanom.states.training import TrainingStates

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure

    from qanom.store import Store

PROTOCOLS = ("pauli", "bell", *PAIRED)
_LEAST_STATES = 3


def check_training_size(count: int) -> None:
    if count < _LEAST_STATES:
        raise QanomError(
            f"{count} state(s) are too few to train on: at least {_LEAST_STATES} are needed, and "
            "19 for a false-alarm rate of 0.05."
        )


@with_parameters
class StateDetector(Thresholded, UsesLab):
    """Learns what normal quantum states look like from their shots, and flags the others.

    States are circuits of any shape (Cirq's, Qiskit's or OpenQASM), state vectors or density
    matrices, which are measured here, or `Shadows`, `BellShots` or `Measurements`, which were
    measured already. Qiskit's `Statevector` and `DensityMatrix` keep Qiskit's order of qubits.

    With the kernel of marginals, each Pauli string within the subsets, each subset's purity and
    their sums along the ring are compared with the training states that the kernel finds most
    similar. With z a difference in units of shot noise and of the training states' scatter, the
    distance from the normal states is s = √(2 Σ log(1 - p + p exp(z² / 2))), where p = 1 / √m in a
    family of m. A clear change in the parity of all qubits, or with two copies in their purity,
    adds to it. With the other kernels and with pairs, s is the mean of 2 - 2 K over the five
    nearest training states. The threshold and the p-values come from scoring each of those
    without itself.

    Args:
        shots: Shots a state, over all its bases, or a pair of states.
        backend: As for `QuantumKernel`. Vectors and matrices need a noiseless simulator.
        store: The run folder. With None the shots stay in memory.
        random_state: The seed of random bases and of simulated shots.
        protocol: "pauli" measures each state in one-qubit bases. "bell" measures two copies of it
            side by side, for its purities and squared strings. "inversion" and "swap" run a
            circuit for each pair of a state and a training state.
        kernel: For "pauli": "marginals", "shadow" or "overlap". See `state_kernel`.
        locality: The most qubits in a marginal.
        subsets: "neighbours" along a ring, "all", "auto" for the neighbours, all pairs and the
            parity of all qubits, or a list of tuples of qubits, as from `lattice_subsets`.
        false_alarm_rate: The share of normal states to flag.
        mitigation: "auto", "none" or "readout", or a list with `Mitigation` objects.
        twirls: The Pauli twirls that share each basis's shots. A remainder of those is left out.
        noise_factors: Such as (1, 3, 5). Each circuit is folded to that many times its gates, and
            the marginals are extrapolated to no noise.

    Attributes:
        n_qubits_: The width of the training states.
        training_scores_: `score_samples` of the training states, each without itself.
        lag_: How many neighbours in time, on each side, that leaves out too.
        offset_: `decision_function` is `score_samples` minus this.

    Example:
        >>> bell, flipped = np.array([[1, 0, 0, 1], [1, 0, 0, -1]]) / np.sqrt(2)
        >>> detector = StateDetector().fit([bell] * 39)
        >>> detector.p_values([flipped]), detector.reasons([flipped])
        (array([0.025]), ['q0+q1'])
    """

    shots: int = 500
    backend: Any = "statevector"
    store: str | os.PathLike[str] | Store | None = None
    random_state: int = 0
    _: KW_ONLY
    protocol: str = "pauli"
    kernel: str = "marginals"
    locality: int = 3
    subsets: Any = "auto"
    false_alarm_rate: float = 0.05
    mitigation: str | Sequence[Any] = "auto"
    max_shots: int | None = None
    batch_size: int | None = None
    twirls: int = 0

    # Scores are computed in single precision.
    _rounding = 1e-6, 1e-9

    def fit(self, X: Any, y: Any = None, *, times: Any = None, new: Any = None) -> Self:
        """Learn what is normal from the states in X. If it fails, the detector stays as it was.

        Args:
            X: The training states.
            y: Ignored.
            times: When each was measured, if they are a log of something that drifts. The
                threshold then allows for states resembling their neighbours in time.
            new: States that will be scored. Their circuits go out in the same round.
        """
        given = self._given(X)
        check_training_size(len(given))
        if times is not None and np.shape(times) != (len(given),):
            raise QanomError(f"times needs one value for each of the {len(given):,} states.")
        regions = self._regions(given)
        order = np.argsort(np.zeros(len(given)) if times is None else times, kind="stable")
        states = given if times is None else given[order]
        bases = self._bases(states)
        if new is not None and (both := self.first_round(states, new)):
            both.send()

        model: StateModel
        if self.protocol in PAIRED:
            model = PairModel(self._pair_test(states))
        else:
            states = self._measured(states, len(states), bases)
            marginals = Marginals.shown_by(states, regions, self.protocol == "bell")
            model = SurpriseModel(marginals, states, is_log=times is not None)
            if self.kernel != "marginals":
                model = NearestModel(self.kernel, states, model)
        scores = -model.left_out.score

        self._model: StateModel = model
        self._example, self._trained_in = states[0], bases
        self._usual_parts = np.median(model.left_out.parts, axis=0)
        self.regions_, self.n_qubits_ = model.regions, regions.n_qubits
        self.training_scores_, self.lag_ = scores[np.argsort(order)], model.training.lag
        self._set_threshold(scores, self.false_alarm_rate, np.median(scores))
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """Higher for states that look more normal. A training state is scored without itself."""
        return -self.findings(X, error_bars=False).score

    def verdicts(self, X: Any) -> Verdicts:
        """Each state's score, p-value and verdict."""
        return self.verdicts_of(self.score_samples(X))

    def stderr(self, X: Any) -> np.ndarray:
        """How much each score would move with other shots, with the model held fixed."""
        return self.findings(X).stderr

    def explain(self, X: Any) -> pd.DataFrame:
        """Each qubit's share in what is unusual about each state's marginals."""
        parts = reasons.qubit_parts(self.findings(X, error_bars=False).parts, self.regions_)
        shares = parts / np.maximum(parts.sum(axis=1, keepdims=True), 1e-300)
        return pd.DataFrame(shares, columns=list(map(reasons.qubit_name, range(self.n_qubits_))))

    def reasons(self, X: Any) -> list[str]:
        """The qubits most responsible, in order, as "q3;q6+q7". "+" joins correlated ones."""
        found = self.findings(X, error_bars=False)
        return [reasons.reason(parts, self.regions_) for parts in found.parts]

    def plot(self, X: Any, along: Any = None, name: str = "state") -> Figure:
        """The scores and each qubit's part in them, along numbers or dates that `name` names."""
        from qanom.states.figures import timeline

        check_is_fitted(self, "offset_")
        given = self._given(X)
        along = np.arange(len(given)) if along is None else np.asarray(along)
        if along.shape != (len(given),) or along.dtype.kind not in "iufM" or pd.isna(along).any():
            raise QanomError(f"along needs a number or a date for each of the {len(given)} states.")
        states = self._comparable(given)
        trained = np.isin(states.keys(), self._model.training.keys)
        return timeline(self._findings(states), self.regions_, -self.offset_, trained, along, name)

    def findings(self, X: Any, error_bars: bool = True) -> Findings:
        """Each state's score, its error bar and each region's part in it, in one pass."""
        check_is_fitted(self, "offset_")
        return self._findings(self._comparable(self._given(X)), error_bars)

    def _findings(self, states: Measurements | PairTest, error_bars: bool = True) -> Findings:
        score, stderr, parts = self._model.score(states, error_bars)
        return Findings(score, stderr, np.maximum(parts - self._usual_parts, 0))

    def measure(self, X: Any) -> Any:
        """The states' `Shadows`, or their `BellShots`. Those not yet stored take one round."""
        if self.protocol in PAIRED:
            raise QanomError(
                f"The {self.protocol} protocol measures pairs of states, and no state by itself. "
                "Take their kernel, or the protocol pauli or bell."
            )
        shots = self._measured(given := self._given(X), 0, self._bases(given))
        return BellShots(shots) if self.protocol == "bell" else Shadows.of(shots)

    def overlaps(self, X: Any, Y: Any = None) -> xarray.Dataset:
        """`value` and `stderr` (row, column) of tr(ρ ρ'), by the inversion or the swap test.

        The columns are Y, or X again. A state is not measured against itself: that entry is NaN.
        """
        check_choice("For overlaps, protocol", self.protocol, PAIRED)
        rows = self._pair_test(self._given(X))
        columns = rows if Y is None else self._pair_test(self._given(Y))
        value, stderr, _ = rows.against(columns.states, rows.keys()[:, None] != columns.keys())
        return dataset(value, stderr, ("row", "column"))

    def plan(self, X: Any, new: Any = None) -> Cost:
        """What `fit` would send now, readout calibrations included. It measures nothing."""
        planned = self.for_planning().first_round(X, new)
        return planned.cost if planned else Cost()

    def first_round(self, X: Any, new: Any = None) -> Round | None:
        """The circuits that train on X and score `new`, unless those are measured already."""
        training, later = self._given(X), None if new is None else self._given(new)
        if not isinstance(training, Preparations):
            return None
        states = training + later if isinstance(later, Preparations) else training
        if self.protocol not in PAIRED:
            return self._round(states, bases=self._bases(training))
        met = TrainingStates(training.keys())
        wanted = ~met.hidden_from(states.keys())[0]
        return self._round(*pairs_of(states, training[met.references], wanted)[:2])

    def _given(self, X: Any) -> Measurements | Preparations:
        check_choice("protocol", self.protocol, PROTOCOLS)
        check_choice("kernel", self.kernel, KERNELS)
        check_count("shots", self.shots, 2, MAX_SHOTS_PER_CIRCUIT)
        check_rate(self.false_alarm_rate)
        if self.protocol != "pauli" and self.kernel != "marginals":
            raise QanomError(f"The {self.kernel} kernel needs the protocol pauli.")
        if (measured := as_measurements(X)) is None:
            return X if isinstance(X, Preparations) else Preparations.of(X)
        if self.protocol in PAIRED:
            raise QanomError(
                f"The {self.protocol} protocol runs circuits, and these states are measured "
                "already. Leave the protocol out."
            )
        if self.protocol == "bell":
            return BellShots(measured).measurements
        if has_two_copies(X):
            raise QanomError('These are shots of two copies. Give protocol="bell".')
        return measured

    def width_of(self, given: Measurements | Preparations) -> int:
        """The qubits of one state, which are half the bits of a Bell shot."""
        return given.n_qubits // (1 + (self.protocol == "bell" and isinstance(given, Measurements)))

    def _regions(self, given: Measurements | Preparations) -> Regions:
        return Regions.of(self.width_of(given), self.locality, self.subsets)

    def _comparable(self, given: Measurements | Preparations) -> Measurements | PairTest:
        """As the model takes them. They are checked before any shot is paid for."""
        example = self._example
        check_same_width(self.n_qubits_, self.width_of(given))
        if isinstance(example, Preparations):
            return self._pair_test(given)
        if self.protocol == "bell":
            return self._measured(given, 0)
        if isinstance(given, Preparations):
            check_same_kind(example, has_bases=True)
            given.check_names(example.names)
        bases = self._trained_in and replace(self._trained_in, shots=int(self.shots))
        return matched(self._measured(given, len(self.training_scores_), bases), example)

    def _measured(
        self, given: Measurements | Preparations, n_references: int, bases: PauliBases | None = None
    ) -> Measurements:
        if isinstance(given, Measurements):
            return given
        if self.kernel != "marginals":
            pairs = float(self.shots) ** 2 * min(len(given), 500) * n_references
            check_pairs(pairs, given.n_qubits)
        return self._round(given, bases=bases).measure()

    def _pair_test(self, given: Measurements | Preparations) -> PairTest:
        assert isinstance(given, Preparations)
        return PairTest(self.protocol, given, lambda *pairs: self._round(*pairs).measure())

    def _bases(self, states: Measurements | Preparations) -> PauliBases | None:
        """Other bases than the kernel's own, if the store's shots in them leave less to measure."""
        by_marginals = self.protocol == "pauli" and self.kernel == "marginals"
        if isinstance(states, Measurements) or not by_marginals:
            return None
        regions = self._regions(states)
        own = PauliBases.for_kernel(self.kernel, regions, int(self.shots))
        others = own.others_in(self.lab.store, regions)
        others = [each for each in others if self.twirls <= each.shots // each.n_settings]
        if not others:
            return None
        return min([None, *others], key=lambda bases: self._round(states, bases=bases).lacking)

    def _round(
        self, states: Preparations, pairs: np.ndarray | None = None, bases: StateBases | None = None
    ) -> Round:
        plain = self.mitigation in ("auto", "none") and self.noise_factors is None
        if self.kernel != "marginals" and (self.decoupling or not plain):
            raise QanomError(f"The {self.kernel} kernel takes no mitigation, but marginals do.")
        items, shots = np.arange(len(states))[:, None], int(self.shots)
        joined = {"pauli": None, "bell": "swap"}.get(self.protocol, self.protocol)
        if joined:
            bases, items = ZBasis(shots), items.repeat(2, axis=1) if pairs is None else pairs
        bases = bases or PauliBases.for_kernel(self.kernel, self._regions(states), shots)
        check_count("twirls", self.twirls, 0, shots // bases.n_settings)
        return Round(self.lab, bases, states, items, joined)

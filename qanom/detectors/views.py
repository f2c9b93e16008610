"""Joined views, the default detector."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from qanom.core.declaring import with_parameters
from qanom.core.identity import digest, point_keys, row_keys
from qanom.core.limits import check_choice, check_count
from qanom.detectors import earlier_fits
from qanom.detectors.base import Detector
from qanom.detectors.blocks import row_blocks
from qanom.detectors.comparison import Comparison, TrainingRows
from qanom.detectors.distances import Overlaps, Reference, Vectors
from qanom.detectors.expansion import check_nu, check_svm
from qanom.detectors.preprocessing.windows import drift_margin
from qanom.detectors.reference import ReferenceRows, choose_reference
from qanom.detectors.rounds import MeasuredBlock
from qanom.detectors.scorers import SCORERS, Neighbours, SupportVectors
from qanom.errors import QanomError
from qanom.feature_maps import FeatureMap
from qanom.kernels import QuantumKernel
from qanom.protocols.projected import DEFAULT_GAMMA
from qanom.records import Estimate
from qanom.store import Document

_VIEWS = 6
# A fidelity is a product over the qubits. Past this width the angles shrink, so that the usual pair
# of rows keeps a fidelity near 0.2.
_WIDEST_AT_FULL_SCALE = 32
_MOST_VIEWS = 100
# Where rows are measured one at a time, and where every row meets every reference row.
_REFERENCE_ROWS, _PAIRWISE_REFERENCE_ROWS = 4000, 150
_MOST_ADDED_ROWS, _MOST_EXPLAINING_ROWS = 10_000, 2000


@with_parameters
class JoinedViews(Detector):
    """Measures every row in a few fixed views, and scores its distance from the training rows.

    The squared distance between two rows is Σ (⟨P_q⟩ - ⟨P_q⟩')² over all views, qubits q and
    bases P, which is the exponent of the product of the views' projected kernels. Under a
    protocol that measures fidelities K it is Σ 2 (1 - K). No circuit depends on a result.

    The threshold comes from scoring each reference row without itself, its copies and, in a log,
    its neighbours in time, so no row is held out.

    Args:
        kernel: A `QuantumKernel`. By default it has two IQP layers entangled along a line, and
            the projected protocol in the Y and Z bases.
        nu: The one-class SVM's ν, in (0, 1]. Only the "svm" scorer has one.
        n_qubits: Qubits a view. By default 6, or fewer for a narrow table. Any number is filled.
        n_components: The number of views.
        scorer: "neighbours" or "svm". Both read the same shots.
        n_references: The most training rows that are measured, and that a scored row meets.
            By default 4,000, or 150 under a protocol that measures fidelities.
        preprocessing: "auto", "paper", "paper-whitened" or "none". The last three give one view.
            By default "auto", or "none" for a circuit of your own whose scale is a number.
        false_alarm_rate: The share of normal rows to flag. With None the SVM's own boundary
            decides, or for neighbours the most isolated training row.
        random_state: The seed of the views and of the reference rows.

    Attributes:
        kernel_: The kernel on one view's angles. `kernel_.usage` counts circuits and shots.
        training_rows_: The positions in X of the reference rows. Those of updates count on after X.
        held_out_rows_: Empty, since no row is held out.
        gamma_: The bandwidth of the "svm" scorer.
        comparison_: The measured reference rows, with their scorers.

    Example:
        >>> rows = np.random.RandomState(0).normal(size=(100, 4))
        >>> JoinedViews(training="clean").fit(rows).predict([[0, 0, 0, 0], [0, 9, 0, 0]])
        array([ 1, -1])
    """

    name = "views"
    default_protocol = "projected"
    default_entanglement = "line"

    nu: float = 0.5
    _: KW_ONLY
    n_components: int = _VIEWS
    scorer: str = "neighbours"
    n_references: int | None = None

    @classmethod
    def protocol_defaults(cls, feature_map: FeatureMap) -> dict[str, Any]:
        return {"bases": feature_map.telling_bases()}

    def unused_parameters(self) -> tuple[str, ...]:
        return () if self.scorer == "svm" else ("nu", "gamma")

    def _n_rotations(self) -> int:
        return self.n_components

    def _fills_any_width(self, kernel: QuantumKernel) -> bool:
        return self.preprocessing_for(kernel) == "auto"

    def _n_held_out(self, n_rows: int) -> int:
        return 0

    def _check(self, n_train: int) -> None:
        check_count("n_components", self.n_components, 1, _MOST_VIEWS)
        check_choice("scorer", self.scorer, SCORERS)
        if self.n_references is not None:
            check_count("n_references", self.n_references, 3, 100_000)
            check_svm(min(self.n_references, n_train))

    def _fit_encoding(self, X: np.ndarray, times: Any, settings: dict[str, Any]) -> None:
        self._meets_references = not self.kernel_.resolved_protocol().has_coordinates
        settings["n_rotations"] = 0
        if settings["method"] == "auto":
            settings |= {"method": "views", "n_views": int(self.n_components)}
            if settings["width"] > _WIDEST_AT_FULL_SCALE and self._meets_references:
                settings["shrink"] = float(np.sqrt(_WIDEST_AT_FULL_SCALE / settings["width"]))
        key, order, chosen = self._reference_rows(X, times, settings)
        self._freeze_encoding(key, X[chosen.fitted_on], settings)
        self._rows_chosen, self.training_rows_, self.lag_ = chosen, chosen.position, int(chosen.lag)
        self.held_out_rows_ = self.training_rows_[:0]
        keys = np.concatenate([self._keys(X[rows]) for rows in row_blocks(order, X.shape[1])])
        self._own = TrainingRows.of(keys, keys[np.argsort(order)[self.training_rows_]])
        self._first_references, self._added = X[self.training_rows_], X[:0]
        self._called_normal = keys[:0]
        # After an update: the detector as it was before any.
        self._first_fit: Self | None = None

    def _reference_rows(
        self, X: np.ndarray, times: Any, settings: dict[str, Any]
    ) -> tuple[str, np.ndarray, ReferenceRows]:
        """The key of the fit, the order of the rows of X, and the choice that the run keeps."""
        store, usual = self.kernel_.lab.store, _REFERENCE_ROWS
        most = self.n_references or (_PAIRWISE_REFERENCE_ROWS if self._meets_references else usual)
        earlier = earlier_fits.references(store, settings, most, X, times)
        self._is_earlier_fit = earlier is not None
        if earlier:
            return earlier
        # Nothing may depend on the order in which the rows came.
        order, is_log = self._order, times is not None
        key = digest([settings, most, is_log], row_keys(X)[order])

        def choose() -> Document:
            fit = partial(self._encoding_of, settings=settings)
            chosen = choose_reference(X, order, is_log, most, fit, self.random_state, self._window)
            return Document({"choice": "reference"}, chosen.variables())

        stored = store.remember("choice", digest(key, order), choose)
        return key, order, ReferenceRows.of(stored.variables)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add rows that are normal, such as false alarms. If it fails, nothing has changed.

        Only they are measured. They join the reference rows, under the same encoding, and the
        threshold is renewed. A detector that is not fitted yet is fitted on them.

        Args:
            X: The normal rows. Any that the detector's `label` marks as anomalies are left out.
            y: Ignored.

        Example:
            >>> detector = JoinedViews().fit(np.random.RandomState(0).normal(size=(100, 3)))
            >>> row = [[0, 6, 0]]
            >>> detector.predict(row), detector.partial_fit(row).predict(row)
            (array([-1]), array([1]))
        """
        if not hasattr(self, "offset_"):
            return self.fit(X, y)
        fitted, first = copy.copy(self), self._first_references
        added = np.vstack([self._added, self._rows(X)[self._reader.normal(X)]])
        keys, first_keys = self._keys(added), self._keys(first)
        called, once = np.unique(keys, return_index=True)
        once = np.sort(once)
        further = once[~np.isin(keys[once], first_keys)]
        if len(further) > _MOST_ADDED_ROWS:
            raise QanomError(
                f"Updates add at most {_MOST_ADDED_ROWS:,} rows, and these make {len(further):,}. "
                "Give fewer, or train anew on all the rows."
            )
        # Each update starts from the first fit, so that several come to the same as one.
        origin = fitted._first_fit = self._first_fit or copy.copy(self)
        known = np.flatnonzero(np.isin(first_keys, called))
        fitted._rows_chosen = origin._rows_chosen.with_normal(known, len(self._order) + further)
        fitted._added, fitted._called_normal = added, called
        fitted._usual = np.pad(origin._usual, (0, len(further)))
        rows = np.vstack([first, added[further]])
        sample = np.vstack([origin.normal_rows_.sample, added[once[-_MOST_EXPLAINING_ROWS:]]])
        fitted.normal_rows_ = replace(origin.normal_rows_, sample=sample)
        fitted._refit(rows, added)
        fitted._rules = origin._rules.knowing(rows)
        self.__dict__ = dict(vars(fitted))
        return self

    def _refit(self, rows: np.ndarray, added: np.ndarray) -> None:
        """Fit on `rows`, the new reference rows. Those that were `added` may still lack shots."""
        kernel, conditioned = self.kernel_, self.encoding_.condition(rows)
        views, places = self.encoding_.views(conditioned), np.arange(len(rows))
        needs = kernel.needs((view, None) for view in views)
        kernel.lab.schedule(needs).check()
        self.kernel_ = self._measure(added).kernel_  # as corrected for a device's drift
        kernel.lab.measure(needs)
        self.offset_ = self._fit(conditioned) - 1e-12
        if self.comparison_.are_fair(further := places[len(self._first_references) :]):
            self._rows_chosen.drawn[further] = self._usual[further] = 1
            self.offset_ = self._fit(conditioned) - 1e-12
        else:
            self.comparison_.allow_for(further)
        self.kernel_, self.training_rows_ = kernel, self._rows_chosen.position
        blocks = [MeasuredBlock(places, places, view) for view in range(len(views))]
        self._choose_references(rows, blocks)
        self._calibrate(rows)

    def _fit_rules(self, X: np.ndarray) -> None:
        super()._fit_rules(X)
        drawn = self._rows_chosen.drawn > 0
        self._usual = drawn.copy()
        self._usual[drawn] = self._rules.leave_to_kernel(X[self.training_rows_[drawn]])

    def _keys(self, rows: np.ndarray) -> np.ndarray:
        return point_keys(self.encoding_.encode_all(rows))

    def _measured(self, views: list[np.ndarray]) -> Reference:
        return (Overlaps if self._meets_references else Vectors.measure)(self.kernel_, views)

    def _fit(self, conditioned: np.ndarray) -> float:
        protocol = self.kernel_.resolved_protocol()
        reference = self._measured(self.encoding_.views(conditioned))
        # Relative to the usual distance, so that it holds for any number of views and qubits.
        self.gamma_ = 2 * getattr(protocol, "gamma", DEFAULT_GAMMA) / max(reference.spread, 1e-3)
        scorer: Any = partial(Neighbours, reference)
        if self.scorer == "svm":
            check_nu(self.nu, len(conditioned))
            scorer = partial(SupportVectors, reference, nu=self.nu, gamma=self.gamma_)
        kind: Callable[..., Comparison] = Comparison
        if self._is_earlier_fit:
            kind = partial(earlier_fits.EarlierComparison, training=self.training)
        comparison = kind(reference, self._rows_chosen, self._own, scorer, self._usual)
        self.comparison_ = comparison
        new, calibration = comparison.scorers_for(self.training)[1], comparison.calibration
        if self.false_alarm_rate is not None:
            return -float(np.median(calibration))
        if (boundary := new.scorer.boundary) is None:
            return -float(calibration[0])
        return -float(new.apply(np.sqrt(max(boundary, 0))))

    def _calibration_scores(self, X: np.ndarray) -> np.ndarray:
        return -self.comparison_.calibration * drift_margin(self._weights)

    def planned_blocks(self) -> list[MeasuredBlock]:
        rows = self.training_rows_
        return [MeasuredBlock(rows, rows, view) for view in range(self.encoding_.n_views)]

    def kernel_among(self, X: Any, kernel: QuantumKernel) -> Estimate:
        """The product of the views' kernels. A projected one is 1 / e for the usual pair."""
        if kernel.resolved_protocol().has_coordinates:
            gamma = 1 / max(self.comparison_.reference.spread, 0.1)
            kernel = clone(kernel).set_params(protocol__gamma=gamma)
        views = self.encoding_.views(self.encoding_.condition(self._rows(X)))
        blocks = list(map(kernel.block, views))
        value = np.prod([block.value for block in blocks], axis=0)

        def stderr() -> np.ndarray:
            squares = np.prod([block.value**2 + block.stderr() ** 2 for block in blocks], axis=0)
            return np.sqrt(np.maximum(squares - value**2, 0))

        def replicates(rng: np.random.Generator) -> Iterator[np.ndarray]:
            draws = zip(*(block.replicates(rng) for block in blocks), strict=False)
            return (np.prod(draw, axis=0) for draw in draws)

        return Estimate(value, stderr, replicates, blocks[0].purity)

    def all_angles(self, X: Any) -> np.ndarray:
        rows = self._rows(X)
        return self.encoding_.encode_all(rows)

    def _normality(
        self, conditioned: np.ndarray, n_replicates: int, rng: np.random.Generator
    ) -> np.ndarray:
        comparison = self.comparison_

        def scores(block: np.ndarray) -> np.ndarray:
            views = self.encoding_.views(block)
            distances = comparison.reference.distances(self.kernel_, views)
            keys = point_keys(np.hstack(views))
            called = np.isin(keys, self._called_normal)
            return -comparison.scores(distances, keys, self.training, n_replicates, rng, called)

        return np.hstack(list(map(scores, row_blocks(conditioned, len(self.training_rows_)))))

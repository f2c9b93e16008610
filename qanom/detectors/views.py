"""Joined views, the default detector."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from qanom.detectors import earlier_fits
from qanom.detectors.base import Detector, MeasuredBlock
from qanom.detectors.blocks import row_blocks
from qanom.detectors.comparison import Comparison, TrainingRows
from qanom.detectors.distances import Overlaps, Reference, Vectors
from qanom.detectors.docstrings import with_shared_entries
from qanom.detectors.expansion import check_nu, check_svm
from qanom.detectors.reference import ReferenceRows, choose_reference
from qanom.detectors.scorers import SCORERS, Neighbours, SupportVectors
from qanom.feature_maps import FeatureMap
from qanom.identity import digest, point_keys, row_keys
from qanom.kernels import QuantumKernel
from qanom.limits import check_choice, check_count
from qanom.preprocessing import Encoding, ViewEncoding, fit_encoding, fit_views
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


@with_shared_entries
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
        training_rows_: The positions in X of the reference rows.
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
    _rows_chosen: ReferenceRows

    def __init__(
        self,
        kernel: QuantumKernel | None = None,
        nu: float = 0.5,
        n_qubits: int | None = None,
        *,
        n_components: int = _VIEWS,
        scorer: str = "neighbours",
        training: str = "auto",
        n_references: int | None = None,
        preprocessing: str | None = None,
        false_alarm_rate: float | None = 0.05,
        random_state: int = 0,
    ) -> None:
        self.kernel = kernel
        self.nu = nu
        self.n_qubits = n_qubits
        self.n_components = n_components
        self.scorer = scorer
        self.training = training
        self.n_references = n_references
        self.preprocessing = preprocessing
        self.false_alarm_rate = false_alarm_rate
        self.random_state = random_state

    @classmethod
    def protocol_defaults(cls, feature_map: FeatureMap) -> dict[str, Any]:
        return {"bases": feature_map.telling_bases()}

    def unused_parameters(self) -> tuple[str, ...]:
        return () if self.scorer == "svm" else ("nu", "gamma")

    def _n_rotations(self) -> int:
        return self.n_components

    def _fills_any_width(self, kernel: QuantumKernel) -> bool:
        return self._method(kernel) == "auto"

    def _n_held_out(self, n_rows: int) -> int:
        return 0

    def _most_references(self, kernel: QuantumKernel) -> int:
        one_at_a_time = kernel.resolved_protocol().has_coordinates
        return self.n_references or (_REFERENCE_ROWS if one_at_a_time else _PAIRWISE_REFERENCE_ROWS)

    def _check(self, n_train: int) -> None:
        check_count("n_components", self.n_components, 1, _MOST_VIEWS)
        check_choice("scorer", self.scorer, SCORERS)
        if self.n_references is not None:
            check_count("n_references", self.n_references, 3, 100_000)
            check_svm(min(self.n_references, n_train), "none")

    def _meets_references(self) -> bool:
        return not self.kernel_.resolved_protocol().has_coordinates

    def _fit_encoding(self, X: np.ndarray, times: Any, width: int, n_held_out: int) -> None:
        settings = self._encoding_settings(width)
        settings["n_rotations"] = 0
        tiled = settings["method"] == "auto"
        settings |= {"method": "views", "n_views": int(self.n_components)} if tiled else {}
        if tiled and width > _WIDEST_AT_FULL_SCALE and self._meets_references():
            settings["shrink"] = float(np.sqrt(_WIDEST_AT_FULL_SCALE / width))

        def fit(rows: np.ndarray) -> Encoding | ViewEncoding:
            if not tiled:
                return fit_encoding(rows, **settings)
            own = {name: settings[name] for name in ("n_views", "scale", "sensitivity", "seed")}
            return fit_views(rows, width, **own, shrink=settings.get("shrink", 1.0))

        def encoder(rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
            encoding = fit(rows)
            return lambda others: np.hstack(_views(encoding, encoding.condition(others)))

        def choose() -> Document:
            chosen = choose_reference(X, order, is_log, most, encoder, self.random_state)
            return Document({"choice": "reference"}, chosen.variables())

        most, store = self._most_references(self.kernel_), self.kernel_.lab.store
        if earlier := earlier_fits.references(store, settings, most, X, times):
            key, order, self._rows_chosen = earlier
        else:
            # Nothing may depend on the order in which the rows came.
            order, is_log = self._order, times is not None
            key = digest([settings, most, is_log], row_keys(X)[order])
            chosen = store.remember("choice", digest(key, order), choose)
            self._rows_chosen = ReferenceRows.of(chosen.variables)
        self._is_earlier_fit, fitted_on = bool(earlier), X[self._rows_chosen.fitted_on]
        stored = store.remember(
            "encoding", key, lambda: Document(settings, fit(fitted_on).variables())
        )
        self.encoding_ = (ViewEncoding if tiled else Encoding).of(stored.variables)
        self.training_rows_, self.lag_ = self._rows_chosen.position, int(self._rows_chosen.lag)
        self.held_out_rows_ = self.training_rows_[:0]
        blocks = row_blocks(order, X.shape[1])
        keys = np.concatenate([self._keys(self.encoding_.condition(X[rows])) for rows in blocks])
        self._own = TrainingRows.of(keys, keys[np.argsort(order)[self.training_rows_]])

    def _fit_rules(self, X: np.ndarray) -> None:
        super()._fit_rules(X)
        drawn = self._rows_chosen.drawn > 0
        self._usual = drawn.copy()
        self._usual[drawn] = self._rules.leave_to_kernel(X[self.training_rows_[drawn]])

    def _keys(self, conditioned: np.ndarray) -> np.ndarray:
        return point_keys(np.hstack(_views(self.encoding_, conditioned)))

    def _fit(self, conditioned: np.ndarray) -> float:
        kernel, views = self.kernel_, _views(self.encoding_, conditioned)
        protocol = kernel.resolved_protocol()
        reference: Reference = (Vectors.measure if protocol.has_coordinates else Overlaps)(
            kernel, views
        )
        # Relative to the usual distance, so that it holds for any number of views and qubits.
        self.gamma_ = 2 * getattr(protocol, "gamma", DEFAULT_GAMMA) / max(reference.spread, 1e-3)
        scorer: Any = partial(Neighbours, reference)
        if self.scorer == "svm":
            check_nu(self.nu, len(conditioned))
            scorer = partial(SupportVectors, reference, nu=self.nu, gamma=self.gamma_)
        parts = reference, self._rows_chosen, self._own, scorer
        self.comparison_ = (
            earlier_fits.EarlierComparison(*parts, self.training)
            if self._is_earlier_fit
            else Comparison(*parts, self._usual)
        )
        new, calibration = self.comparison_.scales(self.training)[1], self.comparison_.calibration
        if self.false_alarm_rate is not None:
            return -float(np.median(calibration))
        if (boundary := new.scorer.boundary) is None:
            return -float(calibration[0])
        return -float(new.apply(np.sqrt(max(boundary, 0))))

    def _calibration_scores(self, X: np.ndarray) -> np.ndarray:
        return -self.comparison_.calibration

    def planned_blocks(self) -> list[MeasuredBlock]:
        rows = self.training_rows_
        return [MeasuredBlock(rows, rows, view) for view in range(self.encoding_.n_views)]

    def kernel_among(self, X: Any, kernel: QuantumKernel) -> Estimate:
        """The product of the views' kernels. A projected one is 1 / e for the usual pair."""
        if kernel.resolved_protocol().has_coordinates:
            gamma = 1 / max(self.comparison_.reference.spread, 0.1)
            kernel = clone(kernel).set_params(protocol__gamma=gamma)
        views = _views(self.encoding_, self.encoding_.condition(self._rows(X)))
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
        return np.hstack(_views(self.encoding_, self.encoding_.condition(self._rows(X))))

    def _normality(
        self, conditioned: np.ndarray, n_replicates: int, rng: np.random.Generator
    ) -> np.ndarray:
        comparison = self.comparison_

        def scores(block: np.ndarray) -> np.ndarray:
            distances = comparison.reference.distances(self.kernel_, _views(self.encoding_, block))
            return -comparison.scores(
                distances, self._keys(block), self.training, n_replicates, rng
            )

        return np.hstack(list(map(scores, row_blocks(conditioned, len(self.training_rows_)))))


def _views(encoding: Encoding | ViewEncoding, conditioned: np.ndarray) -> list[np.ndarray]:
    return [encoding.angles(conditioned, view) for view in range(encoding.n_views)]

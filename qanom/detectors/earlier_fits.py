"""Fits that qanom 0.2 and earlier stored. They keep their scores, p-values and verdicts.

Those releases named their records by other keys, which is how such a fit is known.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from qanom.core.identity import digest, row_keys
from qanom.detectors.comparison import Comparison, MappedScorer, Scorer
from qanom.detectors.preprocessing.encoding import array
from qanom.detectors.reference import ReferenceRows
from qanom.store import Store


@dataclass(frozen=True)
class EarlierRows(ReferenceRows):
    # They stood out, and were also far away.
    remote: np.ndarray = array("reference")


def _keeping(store: Store) -> Store:
    """The store that has the fits. A plan, or a report's control, only takes them from its run."""
    while store.parent is not None:
        store = store.parent
    return store


def encoding_key(store: Store, settings: dict[str, Any], rows: np.ndarray) -> str | None:
    """None unless an earlier release fitted an encoding on those rows."""
    store = _keeping(store)
    if not store.names("records", "encoding-"):
        return None
    key = digest(settings, rows)
    return key if store.has_record("encoding", key) else None


def trained_on(store: Store, rows: np.ndarray) -> bool:
    """Whether a stored fit, of any settings, trained on them: copies were once held out singly."""
    store = _keeping(store)
    keys = (digest([one.description], row_keys(rows)) for one in store.records("encoding"))
    return any(store.has_record("encoding", key) for key in keys)


def references(
    store: Store, settings: dict[str, Any], most: int, X: np.ndarray, times: Any
) -> tuple[str, np.ndarray, EarlierRows] | None:
    """The key, the order of the rows and the reference rows of an earlier `JoinedViews`."""
    store = _keeping(store)
    if not store.names("records", "choice-"):
        return None
    order = np.arange(len(X)) if times is None else np.argsort(np.asarray(times), kind="stable")
    key = digest([settings, most], X, order)
    if (chosen := store.record("choice", key)) is None:
        return None
    drawn = ("reference",), np.ones(len(chosen["position"]), np.uint8)
    return key, order, EarlierRows.of({**chosen.variables, "drawn": drawn})


@dataclass(eq=False)
class EarlierComparison(Comparison):
    """Remote rows were trusted only if clean, and "auto" took each training row as unlabelled."""

    rows: EarlierRows
    training: str

    def _trusted(self) -> np.ndarray:
        return (self.rows.remote == 0) | (self.training == "clean")

    def _wary(self) -> Scorer:
        return self.scorer(~self.suspect)

    def _clean_calibration(self, left_out: np.ndarray) -> np.ndarray:
        remote = self.rows.remote > 0
        alone = remote & (left_out > 4 * left_out[~remote].max())
        return self._for_new_rows(left_out, alone if self.training == "clean" else self.outlying)

    def _for_new_rows(self, left_out: np.ndarray, outlying: np.ndarray) -> np.ndarray:
        squares = self._as_if_new(left_out)
        beaten = np.sqrt(np.linspace(1, 1.6, self.lag // 2) ** 2 * squares[~outlying].max())
        return np.sort(np.append(self._counted(squares, outlying), beaten))[::-1]

    def scorers_for(self, training: str) -> tuple[MappedScorer | None, MappedScorer]:
        if self.training == "auto":
            return self._unlabelled[0], self.clean
        return super().scorers_for(self.training)


def unwrapped(detector: Any, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Those releases put a row that may have wrapped round below every calibration score."""
    if (calibration := detector.calibration_scores_) is None:
        return scores
    beyond = detector.encoding_.beyond_span(rows)
    lowest, step = min(calibration[0], detector.offset_), max(np.ptp(calibration), 1e-6)
    return np.where(beyond > 0, np.minimum(scores, lowest) - step * np.log1p(beyond), scores)

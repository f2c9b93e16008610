"""A detector's model: its encoding, the blocks of the kernel that it needs, and its scores."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import validate_data

from qanom.core.identity import digest, row_keys
from qanom.detectors import earlier_fits
from qanom.detectors.blocks import row_blocks
from qanom.detectors.events import spacing_for
from qanom.detectors.holding_out import HoldOut, in_order, originals
from qanom.detectors.lags import time_lag
from qanom.detectors.parameters import DetectorParameters
from qanom.detectors.preprocessing import Encoding, ViewEncoding, fit_encoding, fit_views
from qanom.detectors.preprocessing.windows import for_windows, window_weights
from qanom.detectors.reasons import NormalRows
from qanom.detectors.rounds import Blocks, MeasuredBlock, Rounds
from qanom.detectors.threshold import Thresholded
from qanom.kernels import QuantumKernel
from qanom.lab.needs import Needs
from qanom.records import Estimate
from qanom.store import Document

# A log's spacing comes from this many of its latest training rows.
_LATEST_ROWS = 4000


class KernelModel(Thresholded, DetectorParameters):
    """The part of `Detector` that a subclass fills in.

    Most need only `_fit`, `_normality` and `planned_blocks`. A block that is not planned is
    measured when it is asked for, in a round of its own, and `plan` does not count it.
    """

    encoding_: Encoding | ViewEncoding
    _is_earlier_fit = False
    # False if a new row is read alone, as a vector, and not against the reference rows.
    _meets_references = True

    @abstractmethod
    def _fit(self, conditioned: np.ndarray) -> float:
        """Fit the model, and give the normality at its own boundary."""

    @abstractmethod
    def _normality(
        self, conditioned: np.ndarray, n_replicates: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Each row's score, higher for normal rows, followed by replicates: (1 + n, row)."""

    def planned_blocks(self) -> list[MeasuredBlock]:
        """One for each component, once the encoding is fitted and before any shot."""
        return []

    def measured_blocks(self) -> list[MeasuredBlock]:
        """The same after the fit, which may have dropped rows from each `reference`."""
        return self.planned_blocks()

    def _reference_share(self) -> float:
        """The least share of a planned `reference` that the fit keeps. Below 1 takes two rounds."""
        return 1.0

    def angles(self, X: Any, view: int = 0) -> np.ndarray:
        """What `kernel_` sees of each row. A rotated ensemble has one view for each component."""
        rows = self._rows(X)
        return self.encoding_.encode(rows, view)

    def kernel_among(self, X: Any, kernel: QuantumKernel) -> Estimate:
        """The kernel that the model rests on, between rows of its first measured block."""
        return kernel.block(self.angles(X))

    def all_angles(self, X: Any) -> np.ndarray:
        """All the angles of each row that `kernel_among` depends on."""
        return self.angles(X)

    def pilot_angles(self, X: np.ndarray, n_rows: int) -> np.ndarray:
        """Some rows of X as a fit on X would encode them. Nothing is measured."""
        pilot = clone(self)
        X = pilot._fit_without_shots(X, None)
        rows = np.random.default_rng(self.random_state).permutation(len(X))[:n_rows]
        return pilot.encoding_.encode(X[rows])

    def _fit_without_shots(self, X: Any, times: Any) -> np.ndarray:
        """Fit all that needs no circuit, and give X as checked."""
        self.kernel_ = self.build_kernel()
        feature_map = self.kernel_.feature_map
        self._reader, rows, _ = self._reader.training(X, times, feature_map.in_order)
        X = validate_data(self, rows, dtype=np.float64, order="C")
        times = self._reader.times_of(X)
        self._order, self._weights = in_order(X, times), None
        if self._window > 1:
            self._order = np.arange(len(X))  # that of the windows, also where times repeat
            self._weights = window_weights(X, self._window)
        self.calibration_scores_ = None
        settings = {
            "width": int(self._checked_width(self.kernel_, *X.shape)),
            "method": self.preprocessing_for(self.kernel_),
            "scale": feature_map.scale if feature_map.scale == "auto" else float(feature_map.scale),
            "sensitivity": float(feature_map.sensitivity()),
            "n_rotations": self._n_rotations(),
            "seed": int(self.random_state),
        }
        self._fit_encoding(X, times, settings)
        feature_map.scale = 1.0  # the encoding applies it from here on
        clean = self.training != "unlabelled"
        self.normal_rows_ = NormalRows.of(X, self._order, clean, self._weights)
        self.spacing_ = 0
        if times is not None:
            lag = time_lag(self.encoding_.condition(X[self._order[-_LATEST_ROWS:]]))
            self.spacing_ = max(spacing_for(lag, len(X)), self._window)
        return X

    def _fit_encoding(self, X: np.ndarray, times: Any, settings: dict[str, Any]) -> None:
        """Choose the rows that train and those that are held out, and encode by the first."""
        store = self.kernel_.lab.store
        split = self._at_random(len(X))
        key = earlier_fits.encoding_key(store, settings, X[split.training])
        self._is_earlier_fit = key is not None
        if times is not None and key is None:
            split = split.of_log(X, self._order, store)
        original = originals(X) if len(split.held_out) and key is None else None
        if original is not None and not earlier_fits.trained_on(store, X[split.training]):
            distinct = self._order[original[self._order] == self._order]
            split = self._at_random(len(distinct))
            if times is not None:
                split = split.of_log(X[distinct], np.arange(len(distinct)), store)
            split = split.with_copies(distinct, original)
        self.training_rows_, self.held_out_rows_ = split.training, split.held_out
        self.lag_, self._held_out_lag, rows = int(split.lag), split.held_out_lag, X[split.training]
        self._freeze_encoding(key or digest([settings], row_keys(rows)), rows, settings)

    def _at_random(self, n_rows: int) -> HoldOut:
        shuffled = self._permutation("hold-out", n_rows, n_rows)
        return HoldOut.at_random(shuffled, self._n_held_out(n_rows))

    def _freeze_encoding(self, key: str, rows: np.ndarray, settings: dict[str, Any]) -> None:
        """A run keeps it, so that another machine's arithmetic cannot move the points."""

        def document() -> Document:
            return Document(settings, self._encoding_of(rows, settings).variables())

        stored = self.kernel_.lab.store.remember("encoding", key, document)
        kind = ViewEncoding if settings["method"] == "views" else Encoding
        self.encoding_ = kind.of(stored.variables)

    def _encoding_of(self, rows: np.ndarray, settings: dict[str, Any]) -> Encoding | ViewEncoding:
        encoding: Encoding | ViewEncoding
        if settings["method"] == "views":
            own = {name: settings[name] for name in ("n_views", "scale", "sensitivity", "seed")}
            encoding = fit_views(rows, settings["width"], **own, shrink=settings.get("shrink", 1.0))
        else:
            encoding = fit_encoding(rows, **settings)
        if self._weights is None or self.preprocessing_for(self.kernel_) != "auto":
            return encoding
        return for_windows(encoding, rows, self._weights, self.random_state)

    def _encoding_key(self) -> str:
        """The same on every machine, since a run freezes its encoding."""
        return digest([], *(array for _, array in self.encoding_.variables().values()))

    def _positions(self, what: str, sizes: list[int], draw: Callable[[], np.ndarray]) -> np.ndarray:
        """Random positions, which a run keeps: NumPy does not promise to keep its streams."""
        facts = {"choice": what, "sizes": list(map(int, sizes)), "seed": int(self.random_state)}

        def document() -> Document:
            return Document(facts, {"position": (("position",), draw())})

        return self.kernel_.lab.store.remember("choice", digest(facts), document)["position"]

    def _permutation(self, what: str, count: int, *stream: int) -> np.ndarray:
        """`stream` is added to the seed, so that different choices are independent."""
        rng = np.random.default_rng([self.random_state, *stream])
        return self._positions(what, [count], lambda: rng.permutation(count))

    def _training_blocks(self, X: np.ndarray) -> Blocks:
        blocks = self.planned_blocks()
        return [(self.encoding_.encode(X[block.rows], block.view), None) for block in blocks]

    def _scoring_blocks(self, conditioned: np.ndarray) -> Blocks:
        angles = {view: self.encoding_.angles(conditioned, view) for view, _ in self._references}
        return [(angles[view], reference) for view, reference in self._references]

    def _blocks_to_score(self, rows: np.ndarray) -> Blocks:
        parts = map(self.encoding_.condition, row_blocks(rows, rows.shape[1]))
        return [block for part in parts for block in self._scoring_blocks(part)]

    def _choose_references(
        self, X: np.ndarray, blocks: list[MeasuredBlock], share: float = 1.0
    ) -> None:
        """Keep the angles that new rows are measured against: that share of each `reference`."""

        def angles(block: MeasuredBlock) -> np.ndarray | None:
            rows = block.reference[: math.ceil(share * len(block.reference))]
            return self.encoding_.encode(X[rows], block.view) if self._meets_references else None

        self._references = [(block.view, angles(block)) for block in blocks]

    def _rounds(self, X: np.ndarray, scored: np.ndarray) -> Rounds:
        kernel = self.kernel_
        share = self._reference_share() if self._measures_pairs() and len(scored) else 1.0
        self._choose_references(X, self.planned_blocks(), share)
        training, scoring = self._training_blocks(X), self._blocks_to_score(scored)
        if training:
            as_estimate = self._meets_references or kernel.resolved_protocol().has_coordinates
            kernel.check_reading(self.encoding_.width, "estimate" if as_estimate else "features")
        if share < 1:
            return Rounds(kernel, kernel.needs(training), kernel.needs(scoring), 2)
        needs = kernel.needs(training + scoring)
        return Rounds(kernel, needs, Needs(), int(bool(needs.parts)))

    def _measures_pairs(self) -> bool:
        return getattr(self.kernel_.resolved_protocol(), "slots", "x") == "xy"

    def _fit_model(self, X: np.ndarray) -> None:
        # The tolerance keeps rows that lie exactly on the boundary from being flagged by rounding.
        self.offset_ = self._fit(self.encoding_.condition(X[self.training_rows_])) - 1e-12
        self._choose_references(X, self.measured_blocks())

    def _read_scores(self, rows: np.ndarray, n_replicates: int = 0) -> np.ndarray:
        """`_normality` of rows whose round has been measured, a block of them at a time."""
        rng, blocks = np.random.default_rng(self.random_state), row_blocks(rows, rows.shape[1])
        conditioned = map(self.encoding_.condition, blocks)
        scores = np.hstack([self._normality(block, n_replicates, rng) for block in conditioned])
        return earlier_fits.unwrapped(self, rows, scores) if self._is_earlier_fit else scores

    def _read_features(self, conditioned: np.ndarray) -> np.ndarray:
        """What `transform` gives for them."""
        if self.classical:
            return self.encoding_.angles(conditioned)
        kernel, blocks = self.kernel_, self._scoring_blocks(conditioned)
        if kernel.resolved_protocol().has_coordinates:
            return np.hstack([kernel.coordinates(angles)[0] for angles, _ in blocks])
        if self._meets_references:
            return np.hstack([kernel(angles, references) for angles, references in blocks])
        return np.hstack([kernel.features(angles).value for angles, _ in blocks])

"""What every detector shares: checking input, the encoding, and the calibrated threshold."""

from __future__ import annotations

import copy
import numbers
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import starmap
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted, validate_data

from qanom.detectors import conformal, earlier_fits
from qanom.detectors.blocks import row_blocks
from qanom.detectors.criterion import separation
from qanom.detectors.drift import Watch, needs_of_round
from qanom.detectors.holding_out import HoldOut, in_order
from qanom.detectors.logs import events_of, spacing_of
from qanom.detectors.reasons import NormalRows, by_column, in_words
from qanom.detectors.rounds import MeasuredBlock as MeasuredBlock
from qanom.detectors.rounds import Rounds, StatesItsNeeds
from qanom.detectors.rules import Rules, Verdicts
from qanom.detectors.threshold import Thresholded, check_rate
from qanom.errors import QanomError
from qanom.feature_maps import FeatureMap, IQPFeatureMap
from qanom.identity import digest, row_keys
from qanom.kernels import QuantumKernel
from qanom.limits import MAX_QUBITS, check_choice, check_count
from qanom.preprocessing import PREPROCESSINGS, Encoding, ViewEncoding, fit_encoding, fit_views
from qanom.preprocessing.windows import for_windows, window_weights
from qanom.records import Estimate
from qanom.spec import WINDOWING, Spec
from qanom.store import Document
from qanom.tables import FrameReader, Schema, column_name, ending_of
from qanom.training import Training, pending_training

DEFAULT_QUBITS = 6
TRAININGS = ("auto", "clean", "unlabelled")
_LEAST_ROWS, _SIMULATED_AT_ONCE = 3, 400_000
# Parameters that the base class itself reads.
SHARED = ("kernel", "n_qubits", "preprocessing", "training", "false_alarm_rate", "random_state")


class Detector(StatesItsNeeds, Thresholded, TransformerMixin, BaseEstimator):
    """An outlier detector. A subclass that sets `name` can be chosen by that name.

    All of qanom's take these parameters. A subclass needs only `kernel`.
        kernel: A `QuantumKernel`. If it names no feature map, that is `IQPFeatureMap` with an
            automatic scale. If it names no protocol, the detector chooses one.
        nu: The one-class SVM's ν, in (0, 1].
        n_qubits: Features after preprocessing. By default 6, or fewer for a narrow table.
        preprocessing: "auto", "paper", "paper-whitened" or "none". By default "auto", or "none"
            for a circuit of your own whose scale is a number.
        training: "clean" if all training rows are normal, or "unlabelled" if some may be
            anomalies. "auto" is the first for new rows, and the second for the training rows.
        false_alarm_rate: The share of normal rows to flag, calibrated on held-out training
            rows. With None, all rows train and the SVM's own boundary decides.
        random_state: The seed of the hold-out, the subsamples and the rotations.

    Attributes:
        kernel_: The kernel on angles. `kernel_.usage` counts its circuits and shots.
        encoding_: The frozen preprocessing, scale included.
        training_rows_: The positions in X of the rows that were not held out. With a label, they
            count its normal rows.
        normal_rows_: The sample of training rows that `explain` compares a row with.
        lag_: How many neighbours in time, on each side, a log's rows resemble. Else 0.
        spacing_: How many rows apart those of a log count as independent, for events. Else 0.
        offset_: `decision_function` is `score_samples` minus this.
    """

    name: ClassVar[str]
    default_protocol: ClassVar[str] = "inversion"
    default_entanglement: ClassVar[str] = "all"
    # It uses the encoding but no quantum kernel.
    classical: ClassVar[bool] = False

    encoding_: Encoding | ViewEncoding
    _reader = FrameReader({})
    _watch: Watch | None = None
    _is_earlier_fit = False
    # The rows in a sample, and the setting of `events`.
    _window: int = 1
    _run_length: int | None = None
    # For a subclass whose constructor does without them.
    kernel: QuantumKernel | None = None
    n_qubits: int | None = None
    preprocessing: str | None = None
    training: str = "auto"
    false_alarm_rate: float | None = 0.05
    random_state: int = 0

    def __init__(
        self,
        kernel: QuantumKernel | None = None,
        nu: float = 0.1,
        n_qubits: int | None = None,
        *,
        preprocessing: str | None = None,
        training: str = "auto",
        false_alarm_rate: float | None = 0.05,
        random_state: int = 0,
    ) -> None:
        self.kernel = kernel
        self.nu = nu
        self.n_qubits = n_qubits
        self.preprocessing = preprocessing
        self.training = training
        self.false_alarm_rate = false_alarm_rate
        self.random_state = random_state

    @abstractmethod
    def _fit(self, conditioned: np.ndarray) -> float:
        """Fit the model, and give the normality at its own boundary."""

    @abstractmethod
    def _normality(
        self, conditioned: np.ndarray, n_replicates: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Each row's score, higher for normal rows, followed by replicates: (1 + n, row)."""

    @classmethod
    def protocol_defaults(cls, feature_map: FeatureMap) -> dict[str, Any]:
        """Parameters that it prefers, for a protocol that is given by name or not at all."""
        return {}

    def unused_parameters(self) -> tuple[str, ...]:
        """Its own, or its protocol's, that its other parameters leave without effect."""
        return ()

    def _n_held_out(self, n_rows: int) -> int:
        return 0 if self.false_alarm_rate is None else conformal.calibration_size(n_rows)

    def _calibration_scores(self, X: np.ndarray) -> np.ndarray:
        """The normality of training rows that the model treats as it will treat new rows."""
        rows = X[self.held_out_rows_]
        scores = np.sort(self._stream(rows, 0)[0][self._rules.leave_to_kernel(rows)])
        return conformal.widened(scores, self._held_out_lag)

    def _n_rotations(self) -> int:
        return 0

    def _check(self, n_train: int) -> None:
        """Refuse the subclass's own settings, or a training set too large for it."""

    def set_columns(
        self,
        *,
        label: str | None = None,
        anomaly_value: Any = (),
        normal_value: Any = (),
        ignore: Sequence[str] = (),
        categorical: Sequence[str] = (),
        time: str | int | Sequence[str] | None = None,
        missing: str = "error",
        window: int | None = None,
        period: str | float | None = None,
        strict: bool = True,
    ) -> Self:
        """Have `fit` read a data frame as `qanom run` reads a file. Clones keep this.

        Args:
            label: The column that marks anomalies. Only the normal rows train.
            anomaly_value: Its anomalous value or values, unless they are 0/1 or true/false.
            normal_value: Its normal value or values. All others are then anomalous.
            ignore: Columns that are not features.
            categorical: Columns of categories, or "auto" for text whose values repeat.
            time: The clock: a column, "rows" for the order of the rows, or "none" for independent
                rows. By default it is found.
            missing: "error", "fill", or "drop" to leave out training rows with gaps.
            window: In a log, a sample is the level, spread and change of that many latest rows.
            period: A cycle of the log that is normal, such as "1d", or in the clock's own units.
            strict: Whether to refuse a name that the frame lacks, or only to warn.

        Example:
            >>> from qanom import JoinedViews
            >>> frame = pd.DataFrame({"load": range(60), "mode": ["day", "night"] * 30})
            >>> detector = JoinedViews().set_columns(categorical=["mode"]).fit(frame)
            >>> detector.predict(pd.DataFrame({"load": [30], "mode": ["test"]}))
            array([-1])
        """
        given = {"label": label, "anomaly_value": anomaly_value, "normal_value": normal_value}
        given |= {"ignore": ignore, "categorical": categorical, "time": time, "missing": missing}
        data = Spec().updated(given | {"window": window, "period": period}).data
        options, self._window = data.reading(*WINDOWING), data.window or 1
        self._reader = replace(self._reader, options=options, strict=strict)
        return self

    def reading_with(self, reader: FrameReader) -> Self:
        """Have a detector that was fitted on a table's features read later rows by that reader."""
        assert reader.schema is not None
        self._reader = reader
        if (names := reader.schema.feature_names(self.n_features_in_)) is not None:
            self.feature_names_in_ = np.array(names, object)
        return self

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        vars(twin).update(
            {
                name: vars(self)[name]
                for name in (*SHARED, "_window", "_run_length")
                if name not in vars(twin) and name in vars(self)
            }
        )
        if self._reader.options:
            twin._reader = FrameReader(self._reader.options, self._reader.strict)
        return twin

    def fit(self, X: Any, y: Any = None, *, times: Any = None, new: Any = None) -> Self:
        """Learn what is normal from the rows of X. If it fails, the detector stays as it was.

        Args:
            X: The training rows. They count as independent, unless a clock is found.
            y: Ignored, unless the feature map is yet to be trained and takes labels.
            times: For a log, when each row was recorded, as anything that sorts.
            new: Rows that will be scored. They are measured now, in the same round where that is
                possible, and have no effect on the model.
        """
        fitted = copy.copy(self)
        X = fitted._fit_without_shots(X, times)
        scored, kernel = fitted._rows_to_score(X, new), fitted.kernel_
        if training := fitted._map_training(X, y):
            ahead = fitted._rounds(X, scored) if training.takes_shots else None
            training.run(ahead.first + ahead.later if ahead else None)
        rounds = fitted._rounds(X, scored)
        kernel.lab.measure(needs_of_round(fitted, X, scored, rounds), rounds.later)
        fitted._fit_rules(X)
        # The tolerance keeps rows that lie exactly on the boundary from being flagged by rounding.
        fitted.offset_ = fitted._fit(fitted.encoding_.condition(X[fitted.training_rows_])) - 1e-12
        fitted._choose_references(X, fitted.measured_blocks(), 1.0)
        if rounds.count > 1:
            kernel.lab.measure(needs_of_round(fitted, X, scored, rounds, second=True))
        if (rate := fitted.false_alarm_rate) is not None:
            fitted._set_threshold(fitted._calibration_scores(X), rate, fitted.offset_)
        if fitted._watch and len(own := scored[len(fitted.held_out_rows_) :]):
            fitted._measure(own)
        self.__dict__ = dict(vars(fitted))
        return self

    def _fit_rules(self, X: np.ndarray) -> None:
        self._rules, self._training_keys = Rules(self.encoding_), np.sort(row_keys(X))
        if self.false_alarm_rate is not None and not self._is_earlier_fit:
            rate, of_windows = self.false_alarm_rate, self._window > 1
            self._rules = Rules.of(self.encoding_, X, self._order, rate, of_windows)

    def plan(self, X: Any, new: Any = None, *, times: Any = None, y: Any = None) -> Rounds:
        """The circuits that `fit` with the same arguments needs. It measures and writes nothing.

        Args:
            X: The training rows.
            new: Rows that will be scored.
            times: When each training row was recorded.
            y: Labels, for a feature map that is trained on them.

        Example:
            >>> from qanom import JoinedViews
            >>> rows = np.random.RandomState(0).normal(size=(100, 8))
            >>> rounds = JoinedViews().plan(rows[:80], rows[80:])
            >>> rounds.count, rounds.cost
            (1, Cost(circuits=1200, shots=300000))
        """
        planner: Detector = clone(self)
        if isinstance(self.kernel, QuantumKernel):
            planner.kernel = self.kernel.for_planning()
        X = planner._fit_without_shots(X, times)
        training = planner._map_training(X, y)
        scored = planner._rows_to_score(X, new)
        rounds = planner._rounds(X, scored)
        if rounds.count > 1 and not training and rounds.first_is_stored:
            planner._fit(planner.encoding_.condition(X[planner.training_rows_]))
            planner._choose_references(X, planner.measured_blocks(), 1.0)
            later = needs_of_round(planner, X, scored, rounds, second=True, planned=True)
            rounds = replace(rounds, later=later)
        elif rounds.count == 1 and not training:
            rounds = replace(rounds, first=needs_of_round(planner, X, scored, rounds, planned=True))
        return rounds.after(*training.plan()) if training else rounds

    def _map_training(self, X: np.ndarray, y: Any) -> Training | None:
        """None if the feature map has no weights left to train, or the run has them."""
        if not getattr(self.kernel_.feature_map, "needs_training", False) or self.classical:
            return None
        rows, encoding = np.delete(np.arange(len(X)), self.held_out_rows_), self.encoding_
        y = self._reader.of_training_rows(y)
        if y is not None and len(y) != len(X):
            raise QanomError(f"y needs one label for each of the {len(X):,} training rows.")

        def views(table: np.ndarray) -> list[np.ndarray]:
            conditioned = encoding.condition(table)
            return [encoding.angles(conditioned, view) for view in range(encoding.n_views)]

        labels = None if y is None else np.asarray(y)[rows]
        return pending_training(self.kernel_, X[rows], labels, views, self._encoding_key())

    def _encoding_key(self) -> str:
        """The same on every machine, since a run freezes its encoding."""
        return digest([], *(array for _, array in self.encoding_.variables().values()))

    def _rows_to_score(self, X: np.ndarray, new: Any) -> np.ndarray:
        held_out = X[self.held_out_rows_]
        if new is None:
            return held_out
        return np.vstack([held_out, self._read(new)]) if len(held_out) else self._read(new)

    def shot_times(self, X: Any) -> list[str]:
        """When the device's shots of those rows were taken, in UTC, from the oldest on."""
        pairwise = getattr(self.kernel_.resolved_protocol(), "slots", "x") == "xy"
        blocks = self._blocks_to_score(self._rows(X))
        return self.kernel_.shot_times((rows, met if pairwise else None) for rows, met in blocks)

    def pilot_angles(self, X: np.ndarray, n_rows: int) -> np.ndarray:
        """Some rows of X as a fit on X would encode them. Nothing is measured."""
        pilot = clone(self)
        X = pilot._fit_without_shots(X, None)
        rows = np.random.default_rng(self.random_state).permutation(len(X))[:n_rows]
        return pilot.encoding_.angles(pilot.encoding_.condition(X[rows]))

    def _fit_without_shots(self, X: Any, times: Any) -> np.ndarray:
        """Fit all that needs no circuit, and give X as checked."""
        self.kernel_ = self.build_kernel()
        named = self.kernel_.feature_map.in_order(X)
        # Columns that a circuit's symbols name are features, whatever they look like.
        self._reader, rows, _ = self._reader.training(named, times, all_features=named is not X)
        X = validate_data(self, rows, dtype=np.float64, order="C")
        times = self._reader.times_of(X)
        self._order, self._weights = in_order(X, times), None
        if self._window > 1:
            self._order = np.arange(len(X))  # that of the windows, also where times repeat
            self._weights = window_weights(X, self._window)
        self.calibration_scores_ = None
        self._fit_encoding(X, times, *self._prepare(self.kernel_, *X.shape))
        self.kernel_.feature_map.scale = 1.0
        clean = self.training != "unlabelled"
        self.normal_rows_ = NormalRows.of(X, self._order, clean, self._weights)
        spacing = 0 if times is None else spacing_of(self.encoding_, X, self._order)
        self.spacing_ = spacing and max(spacing, self._window)
        return X

    def _fit_encoding(self, X: np.ndarray, times: Any, width: int, n_held_out: int) -> None:
        """A run keeps it, so that another machine's arithmetic cannot move the points."""
        store, settings = self.kernel_.lab.store, self._encoding_settings(width)
        shuffled = self._chosen(
            "hold-out", [len(X)], lambda rng: rng([self.random_state, len(X)]).permutation(len(X))
        )
        split = HoldOut.at_random(shuffled, n_held_out)
        key = earlier_fits.encoding_key(store, settings, X[split.training])
        self._is_earlier_fit = key is not None
        if times is not None and key is None:
            split = split.of_log(X, self._order, store)
        self.training_rows_, self.held_out_rows_ = split.training, split.held_out
        self.lag_, self._held_out_lag, rows = int(split.lag), split.held_out_lag, X[split.training]
        stored = store.remember(
            "encoding",
            key or digest([settings], row_keys(rows)),
            lambda: Document(settings, self._encoding_of(rows, settings).variables()),
        )
        self.encoding_ = Encoding.of(stored.variables)

    def _encoding_of(self, rows: np.ndarray, settings: dict[str, Any]) -> Encoding | ViewEncoding:
        encoding: Encoding | ViewEncoding
        if settings["method"] == "views":
            own = {name: settings[name] for name in ("n_views", "scale", "sensitivity", "seed")}
            encoding = fit_views(rows, settings["width"], **own, shrink=settings.get("shrink", 1.0))
        else:
            encoding = fit_encoding(rows, **settings)
        if self._weights is None or self._method(self.kernel_) != "auto":
            return encoding
        return for_windows(encoding, rows, self._weights, self.random_state)

    def _shuffled(self, n_rows: int) -> np.ndarray:
        return self._chosen(
            "order", [n_rows], lambda rng: rng(self.random_state).permutation(n_rows)
        )

    def _chosen(self, what: str, sizes: list[int], draw: Callable[..., np.ndarray]) -> np.ndarray:
        """Random positions, which a run keeps: NumPy does not promise to keep its streams.

        `draw` gets the function that makes a generator from a seed.
        """
        facts = {"choice": what, "sizes": list(map(int, sizes)), "seed": int(self.random_state)}

        def document() -> Document:
            return Document(facts, {"position": (("position",), draw(np.random.default_rng))})

        return self.kernel_.lab.store.remember("choice", digest(facts), document)["position"]

    def score_samples(self, X: Any) -> np.ndarray:
        """Higher for rows that look more normal. It comes from the kernel alone."""
        return self._scores(self._rows(X), 0)[0]

    def transform(self, X: Any) -> np.ndarray:
        """What was measured of each row, for the next step of a pipeline.

        A projected kernel gives its Pauli expectations, and `LinearOneClassSVM` its features.
        A classical detector gives its angles, and any other the kernel against the reference rows.
        Views and the members of an ensemble stand side by side.

        Args:
            X: The rows, which are measured as `score_samples` would measure them.

        Example:
            >>> from qanom import JoinedViews
            >>> rows = np.random.RandomState(0).normal(size=(80, 8))
            >>> JoinedViews().fit(rows).transform(rows[:5]).shape  # 6 views, 6 qubits, Y and Z
            (5, 72)
        """
        rows = self._rows(X)
        measured = self._measure(rows)
        kernel, parts = measured.kernel_, row_blocks(rows, rows.shape[1])

        def read(angles: np.ndarray, references: np.ndarray | None) -> np.ndarray:
            if kernel.resolved_protocol().has_coordinates:
                return kernel.coordinates(angles)[0]
            if not self._meets_references():
                return kernel.features(angles).value
            return kernel(angles, references)

        def features(part: np.ndarray) -> np.ndarray:
            if self.classical:
                return self.angles(part)
            return np.hstack(list(starmap(read, measured._blocks_to_score(part))))

        return np.vstack(list(map(features, parts)))

    def score(self, X: Any, y: Any = None) -> float:
        """How well it tells normal rows from decoys made of them. It needs no labels.

        It is the ROC AUC of up to 300 rows of X against six spoilt copies of each, which are
        measured like any other row. `GridSearchCV` takes it by default. It can reject settings
        under which the kernel sees nothing, but real anomalies need not look like the decoys.

        Args:
            X: Normal rows that the detector was not trained on.
            y: Ignored.

        Example:
            >>> from qanom import JoinedViews
            >>> rows = np.random.RandomState(0).normal(size=(150, 4))
            >>> JoinedViews(training="clean").fit(rows[:100]).score(rows[100:]) > 0.6
            True
        """
        return separation(lambda rows: self._scores(rows, 0)[0], self._rows(X))

    def verdicts(self, X: Any) -> Verdicts:
        """Each row's score, p-value and verdict, and the classical rule that decided it, if any.

        Args:
            X: The rows to judge.

        Example:
            >>> from qanom import JoinedViews
            >>> rows = np.random.RandomState(0).normal(size=(80, 3))
            >>> JoinedViews().fit(rows).verdicts([[0, 0, 0], [0, 1e6, 0]]).flagged
            array([False,  True])
        """
        rows = self._rows(X)
        verdicts = self.verdicts_of(self._scores(rows, 0)[0])
        n_scores = 0 if self.calibration_scores_ is None else len(self.calibration_scores_)
        return self._rules.applied(verdicts, rows, self._training_for(rows) == "clean", n_scores)

    def reasons(self, X: Any) -> list[str]:
        """As in scores.csv: a flagged row's leading columns, then any rule that decided a verdict.

        Args:
            X: The rows to judge.

        Example:
            >>> from qanom import JoinedViews
            >>> frame = pd.DataFrame(np.random.RandomState(0).randn(80, 3), columns=["a", "b", "c"])
            >>> JoinedViews().fit(frame).reasons(pd.DataFrame({"a": 0, "b": [0, 9], "c": 0}))
            ['', 'b']
        """
        return self._reasons(X, self.verdicts(X)).tolist()

    def _reasons(self, X: Any, verdicts: Verdicts) -> np.ndarray:
        rows, filled = self._rows(X), self._reader.filled(X)
        return in_words(verdicts, rows, self.normal_rows_for(rows), self._schema(), filled)

    def events(self, X: Any) -> pd.DataFrame:
        """The events in rows of a log, as in events.csv. It goes on from earlier rows that it saw.

        Args:
            X: The rows, with their clock if the training rows had one.

        Example:
            >>> from qanom import make_detector
            >>> rows = np.random.RandomState(0).normal(size=(500, 3))
            >>> rows[400:, 1] = 0
            >>> make_detector(window=10).fit(rows[:300]).events(rows[300:]).reason.tolist()
            ['column2: spread low']
        """
        found = self.verdicts(X)
        if found.p_value is None or not self.spacing_:
            raise QanomError("Events need a false_alarm_rate, and training rows with a clock.")
        table, before = self._reader.continued(X)
        scores = {"row": table.rows, "score": -found.normality, "p_value": found.p_value}
        frame = pd.DataFrame(scores | {"reason": self._reasons(X, found)})
        events = events_of(table, frame, before, run_length=self._run_length, spacing=self.spacing_)
        if ending := ending_of(table, self._window, before):
            self._reader.endings.add(replace(ending, evidence=events.evidence))
        return events.table

    def normal_rows_for(self, rows: np.ndarray) -> NormalRows:
        """`normal_rows_`, less possible anomalies if those rows are unlabelled training rows."""
        clean, sample = self._training_for(rows) == "clean", self.normal_rows_
        return sample if sample.clean == clean else replace(sample, clean=clean)

    def _training_for(self, rows: np.ndarray) -> str:
        """Rows are the training rows themselves if none occurs more often than it did there."""
        if self.training != "auto":
            return self.training
        keys, counts = np.unique(row_keys(rows), return_counts=True)
        first, last = (np.searchsorted(self._training_keys, keys, end) for end in ("left", "right"))
        return "unlabelled" if (counts <= last - first).all() else "clean"

    def _schema(self) -> Schema:
        return self._reader.schema or Schema([f"column{i + 1}" for i in range(self.n_features_in_)])

    def explain(self, X: Any) -> pd.DataFrame:
        """Each column's share in what sets each row apart from the normal rows most like it.

        It is computed from the table alone and takes no shot. `NormalRows` has the formula.

        Args:
            X: The rows to explain.

        Returns:
            A data frame with the index of X and the features' names. Each row sums to 1.

        Example:
            >>> from qanom import JoinedViews
            >>> frame = pd.DataFrame(np.random.RandomState(0).randn(80, 3), columns=["a", "b", "c"])
            >>> JoinedViews().fit(frame).explain(frame[:1].assign(b=9)).idxmax(axis=1).tolist()
            ['b']
        """
        rows = self._rows(X)
        shares = by_column(
            self.normal_rows_for(rows).shares(rows), self._schema(), self._reader.filled(X)
        )
        if not isinstance(X, pd.DataFrame):
            return shares
        own = {column_name(name): name for name in X.columns}
        return shares.set_axis(X.index).rename(columns=own)

    def resample_scores(self, X: Any, n_replicates: int = 32) -> np.ndarray:
        """`score_samples` as other shots might have given it, with the model held fixed."""
        scores = self._scores(self._rows(X), n_replicates)
        return scores[0] + scores[1:] - scores[1:].mean(axis=0)

    def angles(self, X: Any, view: int = 0) -> np.ndarray:
        """What `kernel_` sees of each row. A rotated ensemble has a view a component."""
        rows = self._rows(X)
        return self.encoding_.angles(self.encoding_.condition(rows), view)

    def kernel_among(self, X: Any, kernel: QuantumKernel) -> Estimate:
        """The kernel that the model rests on, between rows of its first measured block."""
        return kernel.block(self.angles(X))

    def all_angles(self, X: Any) -> np.ndarray:
        """All that this kernel sees of each row."""
        return self.angles(X)

    def width_for(self, n_rows: int, n_columns: int) -> int:
        """The angles a view, for a training table of that shape. It checks all settings."""
        return self._prepare(self.build_kernel(), n_rows, n_columns)[0]

    def build_kernel(self) -> QuantumKernel:
        """A clone of `kernel` with its defaults filled in."""
        if not isinstance(self.kernel, QuantumKernel | None):
            raise QanomError(f"kernel must be a QuantumKernel, not {self.kernel!r}.")
        kernel = QuantumKernel() if self.kernel is None else clone(self.kernel)
        named = kernel.feature_map is not None
        usual = IQPFeatureMap(scale="auto", entanglement=self.default_entanglement)
        kernel.feature_map = kernel.resolved_feature_map() if named else usual
        kernel.protocol = given = kernel.protocol or self.default_protocol
        kernel.protocol = protocol = kernel.resolved_protocol()
        if isinstance(given, str):
            kernel.feature_map.check()
            preferred = self.protocol_defaults(kernel.feature_map).items()
            protocol.set_params(**{k: v for k, v in preferred if k in protocol.get_params()})
        return kernel

    def _prepare(self, kernel: QuantumKernel, n_rows: int, n_columns: int) -> tuple[int, int]:
        """Check every setting, and give the number of angles and of held-out rows."""
        kernel.check()
        if not (isinstance(nu := getattr(self, "nu", 1), numbers.Real) and 0 < float(nu) <= 1):
            raise QanomError(f"nu must be above 0 and at most 1, not {nu!r}.")
        if self.false_alarm_rate is not None:
            check_rate(self.false_alarm_rate)
        check_choice("training", self.training, TRAININGS)
        check_choice("preprocessing", self._method(kernel), PREPROCESSINGS)
        check_count("random_state", self.random_state, 0, 2**32 - 1)
        if n_rows < _LEAST_ROWS:
            raise QanomError(
                f"{n_rows} sample(s) are too few to train on: at least {_LEAST_ROWS} rows are "
                "needed, and 38 for a false-alarm rate of 0.05."
            )
        held_out, width = self._n_held_out(n_rows), self._width(kernel, n_columns)
        self._check(n_rows - held_out)
        return width, held_out

    def _method(self, kernel: QuantumKernel) -> str:
        """The symbols of a user's own circuit may mean something, so they get the columns."""
        feature_map = kernel.feature_map
        own = feature_map.fixed_width() is not None and feature_map.scale != "auto"
        return self.preprocessing or ("none" if own else "auto")

    def _width(self, kernel: QuantumKernel, n_columns: int) -> int:
        fixed, as_given = kernel.feature_map.fixed_width(), self._method(kernel) == "none"
        if fixed not in (None, n_columns) and as_given:
            raise QanomError(
                f"The circuit has {fixed} symbol(s), and the table {n_columns} column(s). To have "
                'qanom turn the columns into their values, give preprocessing="auto".'
            )
        usual = n_columns if as_given else min(DEFAULT_QUBITS, n_columns)
        width = fixed or (usual if self.n_qubits is None else self.n_qubits)
        check_count("The number of qubits", width, 1, MAX_QUBITS)
        if self._fills_any_width(kernel):
            return width
        if fixed is None and self._n_rotations():
            return min(width, n_columns)
        if width > n_columns:
            raise QanomError(
                f"{width} qubits are more than the table's {n_columns} feature(s). "
                f"Take at most {n_columns}."
            )
        return width

    def _fills_any_width(self, kernel: QuantumKernel) -> bool:
        """Whether its encoding can give more angles than the table has columns."""
        return False

    def _encoding_settings(self, width: int) -> dict[str, Any]:
        feature_map = self.kernel_.feature_map
        return {
            "method": self._method(self.kernel_),
            "width": int(width),
            "scale": feature_map.scale if feature_map.scale == "auto" else float(feature_map.scale),
            "sensitivity": float(feature_map.sensitivity()),
            "n_rotations": self._n_rotations(),
            "seed": int(self.random_state),
        }

    def _rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "offset_")
        return self._read(X)

    def _read(self, X: Any) -> np.ndarray:
        return validate_data(self, self._reader.later(X), dtype=np.float64, order="C", reset=False)

    def _measure(self, rows: np.ndarray) -> Detector:
        """Takes all that the rows need in one round, and gives itself as corrected for drift."""
        if self._watch and self._watch.is_on(self):
            return self._watch.checked(self, rows)
        lab = self.kernel_.lab
        # One round of a million rows lists a gigabyte of angles, and a simulator needs no round.
        free = lab.backend is not None and lab.backend.reproducible and not lab.backend.scarce
        n_parts = 1 + len(rows) // _SIMULATED_AT_ONCE if free and not lab.budget.is_set else 1
        for part in np.array_split(rows, n_parts):
            lab.measure(self.kernel_.needs(self._blocks_to_score(part)))
        return self

    def _scores(self, rows: np.ndarray, n_replicates: int) -> np.ndarray:
        scoring = copy.copy(self)
        scoring.training = self._training_for(rows)
        return scoring._measure(rows)._stream(rows, n_replicates)

    def _stream(self, X: np.ndarray, n_replicates: int) -> np.ndarray:
        rng, blocks = np.random.default_rng(self.random_state), row_blocks(X, X.shape[1])
        conditioned = map(self.encoding_.condition, blocks)
        scores = np.hstack([self._normality(block, n_replicates, rng) for block in conditioned])
        return earlier_fits.unwrapped(self, X, scores) if self._is_earlier_fit else scores

"""What every detector does: plan, fit, score and explain."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin, clone
from sklearn.metrics import roc_auc_score

from qanom.core.identity import row_keys
from qanom.detectors import conformal
from qanom.detectors.blocks import row_blocks
from qanom.detectors.drift import Watch, may_drift
from qanom.detectors.events import events_of
from qanom.detectors.model import KernelModel
from qanom.detectors.reasons import NormalRows, by_column, in_words
from qanom.detectors.rounds import Blocks, Rounds
from qanom.detectors.rules import Rules, Verdicts
from qanom.errors import QanomError
from qanom.kernels import QuantumKernel
from qanom.lab.needs import Needs
from qanom.tables import Schema, column_name, ending_of
from qanom.training import Training, pending_training
from qanom.training.objectives import decoys

_SIMULATED_AT_ONCE = 400_000
_MOST_ROWS_WITH_DECOYS = 300


class Detector(TransformerMixin, KernelModel):
    """An outlier detector. A subclass that sets `name` can be chosen by that name.

    All of qanom's take these parameters. A subclass needs only `kernel`.

    Args:
        kernel: A `QuantumKernel`. If it names no feature map, that is `IQPFeatureMap` with an
            automatic scale. If it names no protocol, the detector chooses one.
        nu: The one-class SVM's ν, in (0, 1]: about that share of the training rows lies outside
            its boundary.
        n_qubits: Features after preprocessing. By default 6, or fewer for a narrow table.
        preprocessing: "auto", "paper", "paper-whitened" or "none". By default "auto", or "none"
            for a circuit of your own whose scale is a number.
        training: "clean" if all training rows are normal, or "unlabelled" if some may be
            anomalies. "auto" is the first for new rows, and the second for the training rows.
        false_alarm_rate: The share of normal rows to flag, calibrated on held-out training
            rows. With None, all rows train and the SVM's own boundary decides.
        random_state: The seed of the hold-out and of the detector's other random choices.

    Attributes:
        kernel_: The kernel on angles. `kernel_.usage` counts its circuits and shots.
        encoding_: The frozen preprocessing, scale included.
        training_rows_: The positions in X of the rows that the model was fitted on. With a label,
            they count its normal rows.
        held_out_rows_: The positions in X of the rows that only set the threshold.
        calibration_scores_: The sorted scores that p-values are ranked among, or None.
        normal_rows_: The sample of training rows that `explain` compares a row with.
        lag_: How many neighbours in time, on each side, a log's rows resemble. Else 0.
        spacing_: How many rows apart those of a log count as independent, for events. Else 0.
        offset_: `decision_function` is `score_samples` minus this.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X had any.
    """

    _watch: Watch | None = None
    # The setting of `events`.
    _run_length: int | None = None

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
        scored = fitted._rows_to_score(X, new)
        if training := fitted._map_training(X, y):
            ahead = fitted._rounds(X, scored) if training.takes_shots else None
            training.run(ahead.first + ahead.later if ahead else None)
        rounds = fitted._rounds(X, scored)
        fitted._measure_round(fitted._needs_of_round(X, scored, rounds), rounds.later)
        fitted._fit_rules(X)
        fitted._fit_model(X)
        if rounds.count > 1:
            fitted._measure_round(fitted._needs_of_round(X, scored, rounds, second=True))
        fitted._calibrate(X)
        if fitted._watch and len(own := scored[len(fitted.held_out_rows_) :]):
            fitted._measure(own)
        self.__dict__ = dict(vars(fitted))
        return self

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
        if training:
            return rounds.after(*training.plan())
        if rounds.count == 1:
            return replace(rounds, first=planner._needs_of_round(X, scored, rounds))
        if rounds.count > 1 and rounds.first_is_stored:
            planner._fit_model(X)
            return replace(rounds, later=planner._needs_of_round(X, scored, rounds, second=True))
        return rounds

    def _rows_to_score(self, X: np.ndarray, new: Any) -> np.ndarray:
        """The held-out rows, and then the new ones."""
        held_out = X[self.held_out_rows_]
        if new is None:
            return held_out
        return np.vstack([held_out, self._read(new)]) if len(held_out) else self._read(new)

    def _map_training(self, X: np.ndarray, y: Any) -> Training | None:
        """None if the feature map has no weights left to train, or the run has them."""
        if not getattr(self.kernel_.feature_map, "needs_training", False) or self.classical:
            return None
        rows = np.delete(np.arange(len(X)), self.held_out_rows_)
        y = self._reader.of_training_rows(y)
        if y is not None and len(y) != len(X):
            raise QanomError(f"y needs one label for each of the {len(X):,} training rows.")

        def views(table: np.ndarray) -> list[np.ndarray]:
            return self.encoding_.views(self.encoding_.condition(table))

        labels = None if y is None else np.asarray(y)[rows]
        return pending_training(self.kernel_, X[rows], labels, views, self._encoding_key())

    def _needs_of_round(
        self, X: np.ndarray, scored: np.ndarray, rounds: Rounds, second: bool = False
    ) -> Needs:
        """All that a round of `fit` measures. A device that may drift is watched from here on."""
        kernel, self._watch = self.kernel_, None
        watched = not self.classical and may_drift(kernel, self.encoding_.width)
        if not (watched and (training := self._training_blocks(X))):
            return kernel.needs(self._blocks_to_score(scored)) if second else rounds.first
        held_out: Blocks = []
        new: Blocks = []
        if second or rounds.count == 1:
            held_out, new = map(self._blocks_to_score, np.split(scored, [len(self.held_out_rows_)]))
        own = held_out if second else training + held_out
        # Without held-out rows, the threshold rests on the first round.
        self._watch = Watch(kernel, own or training, new)
        return kernel.needs(own + new + self._watch.due)

    def _measure_round(self, needs: Needs, later: Needs | None = None) -> None:
        (self._watch or self.kernel_.lab).measure(needs, later)

    def _fit_rules(self, X: np.ndarray) -> None:
        self._training_keys = np.sort(row_keys(X))
        rate = None if self._is_earlier_fit else self.false_alarm_rate
        self._rules = Rules.of(self.encoding_, X, self._order, rate, self._window > 1)

    def _calibrate(self, X: np.ndarray) -> None:
        if self.false_alarm_rate is not None:
            self._set_threshold(self._calibration_scores(X), self.false_alarm_rate, self.offset_)

    def _calibration_scores(self, X: np.ndarray) -> np.ndarray:
        """The normality of training rows that the model treats as it will treat new rows."""
        rows = X[self.held_out_rows_]
        scores = np.sort(self._read_scores(rows)[0][self._rules.leave_to_kernel(rows)])
        return conformal.widened(scores, self._held_out_lag)

    def _measure(self, rows: np.ndarray) -> Self:
        """Measure the rows in one round, and give the detector, corrected for any drift."""
        if self._watch and self._watch.is_on(self.kernel_):
            return self._watch.checked(self, rows)
        lab = self.kernel_.lab
        # One round of a million rows lists a gigabyte of angles, and a simulator needs no round.
        free = lab.backend is not None and lab.backend.can_draw_again
        n_parts = 1 + len(rows) // _SIMULATED_AT_ONCE if free and not lab.budget.is_set else 1
        for part in np.array_split(rows, n_parts):
            lab.measure(self.kernel_.needs(self._blocks_to_score(part)))
        return self

    def _scores(self, rows: np.ndarray, n_replicates: int = 0) -> np.ndarray:
        scoring = copy.copy(self)
        scoring.training = self.training_for(rows)
        return scoring._measure(rows)._read_scores(rows, n_replicates)

    def shot_times(self, X: Any) -> list[str]:
        """When the device's shots of those rows were taken, in UTC, from the oldest on."""
        blocks, pairwise = self._blocks_to_score(self._rows(X)), self._measures_pairs()
        return self.kernel_.shot_times((rows, met if pairwise else None) for rows, met in blocks)

    def score_samples(self, X: Any) -> np.ndarray:
        """Higher for rows that look more normal. It comes from the kernel alone."""
        return self._scores(self._rows(X))[0]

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
        conditioned = map(self.encoding_.condition, row_blocks(rows, rows.shape[1]))
        return np.vstack(list(map(self._measure(rows)._read_features, conditioned)))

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
        rows = self._rows(X)
        rows = rows[np.random.RandomState(0).permutation(len(rows))[:_MOST_ROWS_WITH_DECOYS]]
        # The decoys depend on the rows alone, so detectors of any scale, width or kind share them.
        scores = self._scores(np.vstack([rows, *decoys(rows, 0)]))[0]
        return float(roc_auc_score(np.arange(len(scores)) < len(rows), scores))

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
        verdicts = self.verdicts_of(self._scores(rows)[0])
        n_scores = 0 if self.calibration_scores_ is None else len(self.calibration_scores_)
        return self._rules.applied(verdicts, rows, self.training_for(rows) == "clean", n_scores)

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
        clean, sample = self.training_for(rows) == "clean", self.normal_rows_
        return sample if sample.clean == clean else replace(sample, clean=clean)

    def training_for(self, rows: np.ndarray) -> str:
        """Whether the training rows count as "clean" or "unlabelled" when those rows are scored.

        Under "auto" they are unlabelled if `rows` are all training rows, and none occurs more often
        than it did there. To score a table in parts, set `training` to this for the whole table.
        """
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

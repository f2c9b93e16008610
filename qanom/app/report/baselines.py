"""Classical detectors on all the columns: at their usual settings, tuned, or a user's own."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import IsolationForest
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import ParameterGrid
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import OneClassSVM

from qanom.core.identity import row_keys
from qanom.core.plugins import imported
from qanom.detectors.blocks import row_blocks
from qanom.errors import QanomError

# The SVM's cost is quadratic, and none of them gains much from more.
MOST_TRAINING_ROWS = 5000
_LARGEST = 1e30  # the forest works in single precision
_MOST_NEIGHBOURS, _MOST_CORRELATED_COLUMNS = 50, 200


@dataclass(frozen=True)
class Columns:
    """Training and test rows, standardised by the former. Each method gives anomaly scores."""

    train: np.ndarray
    test: np.ndarray
    seed: int
    # A row is then not its own neighbour.
    scores_itself: bool

    @classmethod
    def of(cls, train: np.ndarray, test: np.ndarray, seed: int, scores_itself: bool) -> Columns:
        if len(train) > MOST_TRAINING_ROWS:
            train = np.random.default_rng(seed).choice(train, MOST_TRAINING_ROWS, replace=False)
        unit = np.maximum(np.abs(train).max(axis=0), 1e-300)
        center, spread = (train / unit).mean(axis=0) * unit, (train / unit).std(axis=0)
        spread = np.where(spread > 1e-12, spread * unit, 1.0)
        with np.errstate(over="ignore"):
            train, test = train - center, test - center
            for rows in (train, test):
                np.divide(rows, spread, out=rows).clip(-_LARGEST, _LARGEST, out=rows)
        return cls(train, test, seed, scores_itself)

    def svm(self, nu: float = 0.1, narrowing: float = 1) -> np.ndarray:
        gamma = narrowing / (self.train.shape[1] * self.train.var() or 1)
        return self._scores(OneClassSVM(nu=nu, gamma=gamma))

    def forest(self, rows: int = 256, columns: float = 1.0) -> np.ndarray:
        sizes = {"max_samples": min(rows, len(self.train)), "max_features": columns}
        return self._scores(IsolationForest(random_state=self.seed, **sizes))

    def neighbours(self, count: int = 5) -> np.ndarray:
        distances = self._nearest if count <= 5 else self._distances(_MOST_NEIGHBOURS)
        own = np.isin(row_keys(self.test), row_keys(self.train)) if self.scores_itself else 0
        return distances[np.arange(len(distances)), np.minimum(own + count, distances.shape[1]) - 1]

    def mixture(self, components: int = 2, ridge: float = 0.01) -> np.ndarray:
        shape = "full" if self.train.shape[1] <= _MOST_CORRELATED_COLUMNS else "diag"
        model = GaussianMixture(
            min(components, len(self.train)),
            covariance_type=shape,
            reg_covar=ridge,
            init_params="k-means++",
            max_iter=30,
            random_state=self.seed,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return self._scores(model)

    def own(self, reference: str) -> np.ndarray:
        """Of a scikit-learn or PyOD detector: a class, an instance, or a function for one."""
        found = imported(reference, "baseline")
        try:
            model = clone(found() if callable(found) else found, safe=False)
            known = model.get_params() if hasattr(model, "get_params") else {}
            changes = {"novelty": True, "random_state": known.get("random_state") or self.seed}
            vars(model).update({name: value for name, value in changes.items() if name in known})
            model.fit(self.train)
            # PyOD's scores rise with an anomaly, and scikit-learn's fall.
            if hasattr(model, "decision_scores_"):
                scores = np.asarray(model.decision_function(self.test), float)
            else:
                method = getattr(model, "score_samples", None) or model.decision_function
                scores = -np.asarray(method(self.test), float)
            if scores.shape != (len(self.test),) or np.isnan(scores).any():
                raise ValueError("it does not give one number for each row")
        except Exception as error:  # someone's own code can raise anything
            cause = " ".join(str(error).split())[:200]
            raise QanomError(
                f"The baseline {reference} does not fit: {cause}. It needs fit(X) without labels, "
                "and score_samples(X) or decision_function(X), as scikit-learn's and PyOD's have."
            ) from None
        return np.clip(scores, -_LARGEST, _LARGEST)

    def _scores(self, model: Any) -> np.ndarray:
        """A block at a time, since scikit-learn makes several copies of the rows that it scores."""
        blocks = row_blocks(self.test, self.test.shape[1])
        return -np.concatenate(list(map(model.fit(self.train).score_samples, blocks)))

    @cached_property
    def _nearest(self) -> np.ndarray:
        return self._distances(5)

    def _distances(self, count: int) -> np.ndarray:
        search = NearestNeighbors(n_neighbors=min(count + 1, len(self.train)), algorithm="brute")
        return search.fit(self.train).kneighbors(self.test)[0]


_USUAL: dict[str, Callable[[Columns], np.ndarray]] = {
    "RBF one-class SVM": Columns.svm,
    "Isolation forest": Columns.forest,
    "5 nearest neighbours": Columns.neighbours,
    "Nearest neighbour": lambda columns: columns.neighbours(1),
    "Gaussian mixture": Columns.mixture,
}
# The first value of each setting is the usual one.
_TUNED: dict[str, tuple[Callable[..., np.ndarray], dict[str, list[Any]]]] = {
    "RBF one-class SVM, tuned": (
        Columns.svm,
        {"nu": [0.1, 0.02, 0.5], "narrowing": [1, 1 / 16, 1 / 4, 4, 16, 64]},
    ),
    "Isolation forest, tuned": (Columns.forest, {"rows": [256, 32, 2048], "columns": [1.0, 0.3]}),
    "Nearest neighbours, tuned": (Columns.neighbours, {"count": [5, 1, 2, 3, 10, 20, 50]}),
    "Gaussian mixture, tuned": (
        Columns.mixture,
        {"components": [2, 1, 4, 8, 16], "ridge": [0.01, 1e-4, 0.1, 0.5]},
    ),
}
BASELINES, TUNED_BASELINES = tuple(_USUAL), tuple(_TUNED)


def baseline_scores(
    train: np.ndarray,
    test: np.ndarray,
    seed: int,
    scores_itself: bool = False,
    own: Sequence[str] = (),
) -> dict[str, np.ndarray]:
    """Anomaly scores of the test rows. `own` names further detectors, as "module:name"."""
    columns = Columns.of(train, test, seed, scores_itself)
    return {name: score(columns) for name, score in _USUAL.items()} | {
        reference: columns.own(reference) for reference in own
    }


def check_baselines(train: np.ndarray, own: Sequence[str]) -> None:
    """Try each on a few rows, so that one which does not fit is refused before any circuit runs."""
    for reference in own:
        Columns.of(train[:500], train[:5], 0, False).own(reference)


def tuned_scores(
    train: np.ndarray,
    test: np.ndarray,
    seed: int,
    n_trials: int,
    merit: Callable[[np.ndarray], float],
) -> dict[str, np.ndarray]:
    """The scores of most merit, among a detector's usual setting and others drawn at random."""
    columns, rng, found = Columns.of(train, test, seed, False), np.random.default_rng(seed), {}
    for name, (score, space) in _TUNED.items():
        usual, *others = ParameterGrid(space)
        trials = [usual, *(others[number] for number in rng.permutation(len(others)))][:n_trials]
        found[name] = max((score(columns, **trial) for trial in trials), key=merit)
    return found

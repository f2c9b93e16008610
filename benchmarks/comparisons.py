"""Measures how often a study's interval holds the true difference between two detectors.

    python benchmarks/comparisons.py

Prints Markdown. Each trial draws a table, and each of its seeds draws training and test rows from
it. The detectors score by the distance from the training rows' mean: one plainly, and one after
scaling by their spread. The true difference is the mean over all trials.
"""

import sys

import numpy as np

from qanom.app.report.bootstrap import RANKING_METRICS, Interval, RowBootstrap, Scored

SPREAD, SHIFT = np.array([1, 1, 0.5, 2]), np.array([1.5, 0, 1.5, 2])

# Seeds, training rows, normal and anomalous test rows, and the share of them that a seed scores.
CASES = [
    (1, 100_000, 500, 50, 1),
    (2, 30, 500, 50, 1),
    (3, 30, 500, 50, 1),
    (5, 30, 500, 50, 1),
    (5, 1000, 500, 50, 1),
    (5, 30, 500, 100, 0.5),
    (15, 100, 1200, 60, 0.1),
    (5, 300, 200, 10, 1),
]


def trial(
    seed: int, n_seeds: int, n_train: int, n_normal: int, n_anomalies: int, share: float
) -> dict[str, Interval]:
    rng, labels = np.random.default_rng(seed), np.repeat([0, 1], [n_normal, n_anomalies])
    table = SPREAD * rng.standard_normal((len(labels), 4)) + SHIFT * labels[:, None]
    plain, scaled = [], []
    for _ in range(n_seeds):
        # The mean and the spread of normal training rows, drawn from their known distributions.
        mean = SPREAD * rng.standard_normal(4) / np.sqrt(n_train)
        spread = SPREAD * np.sqrt(rng.chisquare(n_train - 1, 4) / (n_train - 1))
        classes = (np.flatnonzero(labels == label) for label in (0, 1))
        rows = np.concatenate([rng.choice(c, round(share * len(c)), False) for c in classes])
        for scored, unit in ((plain, 1), (scaled, spread)):
            distance = np.linalg.norm((table[rows] - mean) / unit, axis=1)
            scored.append(Scored(rows, labels[rows], distance))
    bootstrap, seeds = RowBootstrap(np.arange(len(labels)), seed=seed), range(n_seeds)
    return (bootstrap.replicates(scaled, seeds) - bootstrap.replicates(plain, seeds)).intervals()


def coverage(case: tuple[float, ...], n_trials: int) -> dict[str, float]:
    trials, shares = [trial(seed, *case) for seed in range(n_trials)], {}
    for name in RANKING_METRICS:
        ends = np.array([[t[name].value, t[name].low, t[name].high] for t in trials])
        value, low, high = (np.log(ends) if name == "rejection" else ends).T
        shares[name] = float(np.mean((low <= value.mean()) & (value.mean() <= high)))
    return shares


def main(n_trials: int = 1000) -> None:
    print("| Seeds | Training rows | Test rows | Scored by a seed | AP | ROC AUC | Rejection |")
    print("|---" * 7 + "|")
    for case in CASES:
        n_seeds, n_train, n_normal, n_anomalies, share = case
        cells = [n_seeds, f"{n_train:,}", f"{n_normal:,} + {n_anomalies}", f"{share:.0%}"]
        cells += [f"{value:.1%}" for value in coverage(case, n_trials).values()]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

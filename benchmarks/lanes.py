"""The default detector on a full chip: its device time, its quality, and false alarms by lane.

    python -m benchmarks.lanes creditcard.csv --label Class --ignore Time,Amount

Each draw trains on 500 normal rows, and scores 119 others and 6 anomalies, as the paper does.
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import average_precision_score

from qanom import make_detector
from qanom.backends.resolve import resolve_backend
from qanom.core.identity import point_keys
from qanom.devices.calibration.lanes import lanes_of
from qanom.mitigation import Mitigation


class Unlevelled(Mitigation):
    """Corrects each lane's readout, and leaves the differences between their gates."""

    def correct(self, block):
        return replace(block, response=None)


def draw(normal, anomalous, seed, n_new=119):
    rng = np.random.default_rng(seed)
    rows = rng.permutation(normal)
    return rows[:500], rows[500 : 500 + n_new], rng.permutation(anomalous)[:6]


def quality(normal, anomalous, chip, n_draws):
    figures = []
    for seed in range(n_draws):
        training, others, anomalies = draw(normal, anomalous, seed)
        scored, labels = np.vstack([others, anomalies]), np.arange(125) >= 119
        for name, backend in (("noiseless", "statevector"), ("chip", chip)):
            detector = make_detector(backend=backend, training="clean", seed=seed)
            rounds = detector.plan(training, scored)
            bill, tariff = rounds.schedule.bill, rounds.kernel.lab.budget.tariff
            decision = detector.fit(training).decision_function(scored)
            figures.append(
                {
                    "backend": name,
                    "average precision": average_precision_score(labels, -decision),
                    "false alarms": np.mean(decision[~labels] < 0),
                    "jobs": bill.jobs,
                    "device seconds": bill.total(tariff.seconds),
                }
            )
    return pd.DataFrame(figures).groupby("backend").agg(["mean", "std", "max"]).round(3).T


def false_alarms(normal, anomalous, chip, n_new, n_views):
    """Of the normal rows that have a view on each lane."""
    training, others, _ = draw(normal, anomalous, 0, n_new)
    detector = make_detector(backend=chip, training="clean", components=n_views)
    for name, mitigation in (("levelled", "auto"), ("unlevelled", ["auto", Unlevelled()])):
        flagged = (
            detector.set_params(kernel__mitigation=mitigation).fit(training).predict(others) < 0
        )
        angles = detector.all_angles(others).reshape(len(others) * n_views, -1)
        n_lanes = detector.kernel_.experiments(angles.shape[1])[0].n_lanes
        lanes = lanes_of(point_keys(angles), n_lanes).reshape(len(others), n_views)
        on_lane = (lanes[:, :, None] == np.arange(n_lanes)).any(axis=1)
        alarms, counts = flagged @ on_lane.astype(int), on_lane.sum(axis=0)
        alike = stats.chi2_contingency([alarms, counts - alarms]).pvalue
        print(f"{n_views} views, {name}: {flagged.mean():.1%} in all, p = {alike:.2g}")
        print("  by lane, best first, in %:", *np.round(100 * alarms / counts, 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("--label", required=True)
    parser.add_argument("--ignore", default="")
    parser.add_argument("--backend", default="ibm:fake_fez")
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--rows", type=int, default=4000, help="normal rows for false alarms")
    given = parser.parse_args()
    table = pd.read_csv(given.table).drop(columns=given.ignore.split(","), errors="ignore")
    labels = table.pop(given.label).to_numpy(bool)
    normal, anomalous = table.to_numpy()[~labels], table.to_numpy()[labels]
    chip = resolve_backend(given.backend, lanes="auto")
    if given.draws:
        print(quality(normal, anomalous, chip, given.draws))
    for n_views in (6, 1):
        false_alarms(normal, anomalous, chip, given.rows, n_views)


if __name__ == "__main__":
    main()

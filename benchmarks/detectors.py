"""Average precision and false alarms of the default detector, other designs and the baselines.

    python -m benchmarks.detectors DATA

DATA holds creditcard_paper_splits.npz and the five tables; data/README.md says where they are from.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
from sklearn.datasets import load_digits, load_wine
from sklearn.metrics import average_precision_score

from benchmarks.measuring import print_table
from qanom import make_detector
from qanom.datasets import load_split
from qanom.report.baselines import BASELINES, baseline_scores
from qanom.spec import Data
from qanom.tables import read_table

# Training rows, test rows and their labels, for each seed.
Splits = list[tuple[np.ndarray, np.ndarray, np.ndarray]]

TABLES = ("creditcard_subset", "thyroid", "cardio", "breastw", "shuttle")
PAPER = Path(__file__).parent.parent / "protocols" / "paper-inversion.toml"
DESIGNS: dict[str, dict[str, Any]] = {
    "**default**: bagging, projected, 12 x 250 shots": {},
    "6 components x 500 shots": {"components": 6, "shots": 500},
    "12 components x 50 shots": {"shots": 50},
    "4 qubits": {"qubits": 4},
    "no entanglement": {"entanglement": "none"},
    "max in place of mean": {"combine": "max"},
    "nu = 0.1": {"nu": 0.1},
    "bagging, inversion test": {"protocol": "inversion"},
    "bagging, randomized 27 x 100": {"protocol": "randomized", "settings": 27, "shots": 100},
    "one SVM, inversion test": {"detector": "ocsvm"},
    "one SVM, projected": {"detector": "ocsvm", "protocol": "projected"},
    "the paper's pipeline": {"spec": PAPER},
}


def splits_of(rows: np.ndarray, labels: np.ndarray, most: int = 500, seeds: int = 5) -> Splits:
    """Half of the normal rows train, up to `most`. Up to 5,000 others meet 5% anomalies."""
    splits = []
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        normal, anomalous = (rng.permutation(np.flatnonzero(labels == c)) for c in (0, 1))
        n_train = min(most, len(normal) // 2)
        tested = normal[n_train:][: min(5000, 19 * len(anomalous))]
        test = np.concatenate([tested, anomalous[: round(len(tested) / 19)]])
        splits.append((rows[normal[:n_train]], rows[test], labels[test]))
    return splits


def table_splits(folder: Path, name: str, **sizes: int) -> Splits:
    label, ignore = ("Class", ["Time", "Amount"]) if name == TABLES[0] else ("label", [])
    table = read_table(folder / f"{name}.csv", label=label, ignore=ignore)
    assert table.labels is not None
    return splits_of(table.features, table.labels, **sizes)


def _unlabelled(rows: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Up to 1,000 rows, 3% of them anomalies, that both train and are scored."""
    normal = np.flatnonzero(labels == 0)[:970]
    chosen = np.concatenate([normal, np.flatnonzero(labels)[: round(len(normal) * 3 / 97)]])
    return rows[chosen], rows[chosen], labels[chosen]


def all_splits(folder: Path) -> dict[str, Splits]:
    stored = dict(np.load(folder / "creditcard_paper_splits.npz"))
    train, test = (np.searchsorted(stored["rows"], stored[f"{k}_500"]) for k in ("train", "test"))
    made = [load_split(Data(table="synthetic"), seed) for seed in range(15)]
    digits, wine = load_digits(), load_wine()
    tables = {name: table_splits(folder, name) for name in TABLES}
    mixed = [_unlabelled(test, labels) for part in tables.values() for _, test, labels in part]
    return {
        "paper": list(
            zip(stored["V"][train], stored["V"][test], stored["label"][test], strict=True)
        ),
        **tables,
        "unlabelled": mixed,
        "synthetic": [(s.train.features, s.test.features, s.test.labels) for s in made],
        "digits": splits_of(digits.data, (digits.target == 0).astype(int)),
        "wine": splits_of(wine.data, (wine.target == 0).astype(int)),
    }


def evaluate(splits: Splits, options: dict[str, Any]) -> np.ndarray:
    """Mean average precision, false-alarm rate and shots."""
    found = []
    for seed, (train, test, labels) in enumerate(splits):
        narrow = {"qubits": train.shape[1]} if train.shape[1] < 6 else {}
        detector = make_detector(**options | narrow, seed=seed, keep="counts").fit(train)
        normality = detector.decision_function(test)
        precision = average_precision_score(labels, -normality)
        found.append([precision, (normality[labels == 0] < 0).mean(), detector.kernel_.usage.shots])
    return np.mean(found, axis=0)


def classical(splits: Splits) -> np.ndarray:
    found = [
        [average_precision_score(labels, s) for s in baseline_scores(train, test, seed).values()]
        for seed, (train, test, labels) in enumerate(splits)
    ]
    return np.mean(found, axis=0)


def line(title: str, precision: dict[str, float], shots: str = "") -> list[object]:
    five = float(np.mean([precision[name] for name in TABLES]))
    others = [precision[name] for name in ("unlabelled", "synthetic", "digits", "wine")]
    return [title, shots, *(f"{value:.3f}" for value in (precision["paper"], five, *others))]


def designs(splits: dict[str, Splits], baselines: dict[str, np.ndarray]) -> Iterator[list[object]]:
    for title, options in DESIGNS.items():
        found = {name: evaluate(part, options) for name, part in splits.items()}
        yield line(
            title, {name: f[0] for name, f in found.items()}, f"{found['paper'][2] / 1e6:.1f}"
        )
    for index, title in enumerate(BASELINES):
        yield line(title, {name: values[index] for name, values in baselines.items()})


@click.command(help=__doc__)
@click.argument("data", type=Path)
def main(data: Path) -> None:
    splits = all_splits(data)
    baselines = {name: classical(part) for name, part in splits.items()}
    rows = ([name, *evaluate(splits[name], {})[1::-1], *baselines[name]] for name in TABLES)
    print_table(["Table", "False alarms", "Default detector", *BASELINES], rows)
    header = [
        "Design",
        "Million shots",
        "Paper's splits",
        "Five tables",
        "Unlabelled",
        "Synthetic",
        "Digits",
        "Wine",
    ]
    print_table(header, designs(splits, baselines))
    large = table_splits(data, TABLES[0], most=2000)
    pairs = [
        ("ocsvm", "randomized"),
        ("linear", "randomized"),
        ("ocsvm", "inversion"),
        ("nystrom", "inversion"),
    ]
    rows = ([d, p, evaluate(large, {"detector": d, "protocol": p})[0]] for d, p in pairs)
    print_table(["Detector, on 2,000 fraud rows", "Protocol", "Average precision"], rows)


if __name__ == "__main__":
    main()

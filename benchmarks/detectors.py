"""Average precision and false alarms of the default detector, other designs and the baselines.

    python -m benchmarks.detectors DATA

DATA holds benchmarks/, more_benchmarks/, creditcard_paper_splits.npz and creditcard_subset.csv;
data/README.md says where they are from.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from joblib import Parallel, delayed
from scipy.signal import lfilter
from sklearn.metrics import average_precision_score

from benchmarks.measuring import print_table
from qanom import make_detector
from qanom.app.report.baselines import BASELINES, baseline_scores
from qanom.tables import read_table

# Training rows, test rows and their labels, for each seed.
Splits = list[tuple[np.ndarray, np.ndarray, np.ndarray]]

PAPER = Path(__file__).parent.parent / "protocols" / "paper-inversion.toml"
DESIGNS: dict[str, dict[str, Any]] = {
    "**default**": {},
    "`--scorer svm`": {"scorer": "svm"},
    "`--shots 80`": {"shots": 80},
    "`--entanglement none`": {"entanglement": "none"},
    "`--entanglement all`": {"entanglement": "all"},
    "`--detector bagging`": {"detector": "bagging"},
}


def clean_splits(rows: np.ndarray, labels: np.ndarray, most: int = 500, seeds: int = 3) -> Splits:
    """Half of the normal rows train, up to `most`. The rest meet one anomaly for every 19."""
    splits = []
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        normal, anomalous = (rng.permutation(np.flatnonzero(labels == c)) for c in (0, 1))
        n_train = min(most, len(normal) // 2)
        tested = normal[n_train:][:5000]
        test = np.concatenate([tested, anomalous[: round(len(tested) / 19)]])
        splits.append((rows[normal[:n_train]], rows[test], labels[test]))
    return splits


def unlabelled_splits(rows: np.ndarray, labels: np.ndarray, seeds: int = 3) -> Splits:
    """Up to 970 normal rows with 3% anomalies, which both train and are scored."""
    splits = []
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        normal, anomalous = (rng.permutation(np.flatnonzero(labels == c)) for c in (0, 1))
        normal = normal[:970]
        chosen = rng.permutation(np.append(normal, anomalous[: round(len(normal) * 3 / 97)]))
        table = rows[chosen]
        splits.append((table, table, labels[chosen]))
    return splits


def benchmark_tables(
    folder: Path, name: str = "benchmarks"
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    files = {path.stem: np.load(path) for path in sorted((folder / name).glob("*.npz"))}
    return {stem: (file["X"].astype(float), file["y"]) for stem, file in files.items()}


def paper_splits(folder: Path) -> Splits:
    stored = dict(np.load(folder / "creditcard_paper_splits.npz"))
    train, test = (np.searchsorted(stored["rows"], stored[f"{k}_500"]) for k in ("train", "test"))
    return list(zip(stored["V"][train], stored["V"][test], stored["label"][test], strict=True))


def fraud_splits(folder: Path, most: int, seeds: int) -> Splits:
    table = read_table(folder / "creditcard_subset.csv", label="Class", ignore=["Time", "Amount"])
    assert table.labels is not None
    return clean_splits(table.features, table.labels, most, seeds)


def evaluate(splits: Splits, options: dict[str, Any]) -> np.ndarray:
    """Mean average precision, false-alarm rate and shots."""
    found = []
    for seed, (train, test, labels) in enumerate(splits):
        detector = make_detector(**options, seed=seed, keep="counts").fit(train)
        verdicts = detector.verdicts(test)
        precision = average_precision_score(labels, -verdicts.normality)
        alarms = verdicts.flagged[labels == 0].mean()
        found.append([precision, alarms, detector.kernel_.usage.shots])
    return np.mean(found, axis=0)


def classical(splits: Splits) -> np.ndarray:
    found = [
        [
            average_precision_score(labels, score)
            for score in baseline_scores(train, test, seed, train is test).values()
        ]
        for seed, (train, test, labels) in enumerate(splits)
    ]
    return np.mean(found, axis=0)


def means(values: np.ndarray, n_first: int) -> list[str]:
    """Over all tables, and over those of each folder."""
    return [f"{part.mean():.3f}" for part in (values, *np.split(values, [n_first]))]


def false_alarms() -> Iterator[list[object]]:
    """On 1,000 new normal rows of five columns, after 500 or 600 training rows, in 20 draws."""

    def log(rho: float) -> Any:
        def draw(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
            rows = lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=(2500, 5)), axis=0)
            return rows[1000:1500], rows[1500:]

        return draw

    def repeated(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        rows = rng.normal(size=(1030, 5))
        return rng.permutation(np.repeat(rows[:30], 20, axis=0)), rows[30:]

    kinds = {f"a log with lag-1 correlation {rho}": log(rho) for rho in (0, 0.5, 0.9, 0.99)}
    for title, draw in (kinds | {"30 distinct rows, each 20 times": repeated}).items():
        cells = []
        for name in ("views", "bagging"):
            rates = []
            for seed in range(20):
                train, test = draw(np.random.default_rng(seed))
                clock = "none" if draw is repeated else "rows"
                detector = make_detector(detector=name, time=clock, keep="counts", seed=seed)
                rates.append((detector.fit(train).predict(test) == -1).mean())
            cells += [f"{np.mean(rates):.3f}", f"{max(rates):.3f}"]
        yield [title, *cells]


@click.command(help=__doc__)
@click.argument("data", type=Path)
def main(data: Path) -> None:
    first, paper = benchmark_tables(data), paper_splits(data)
    tables = first | benchmark_tables(data, "more_benchmarks")
    by_folder = partial(means, n_first=len(first))
    kinds = [
        [split(*table) for table in tables.values()] for split in (clean_splits, unlabelled_splits)
    ]
    rivals = np.array([[classical(splits) for splits in kind] for kind in kinds])
    lines, results = [], {}
    for title, options in DESIGNS.items():
        cells = Parallel(-1)(delayed(evaluate)(s, options) for kind in kinds for s in kind)
        found = results[title] = np.reshape(cells, (len(kinds), len(tables), -1))
        click.echo(f"{title}: done", err=True)
        precision, _, shots = evaluate(paper, options)
        figures = [*by_folder(found[0, :, 0]), *by_folder(found[1, :, 0]), f"{precision:.3f}"]
        lines.append([title, *figures, f"{found[0, :, 1].mean():.3f}", f"{shots / 1e6:.1f}"])
    precision, _, shots = evaluate(paper, {"spec": PAPER})
    lines.append(["the paper's pipeline", *[""] * 6, f"{precision:.3f}", "", f"{shots / 1e6:.1f}"])
    for index, (title, value) in enumerate(zip(BASELINES, classical(paper), strict=True)):
        figures = [*by_folder(rivals[0, :, index]), *by_folder(rivals[1, :, index])]
        lines.append([title, *figures, f"{value:.3f}", "", ""])
    header = ["Clean", "first", "second", "Unlabelled", "first", "second", "Fraud"]
    print_table(["Design", *header, "False alarms", "Million shots"], lines)

    ours = results["**default**"]
    columns = ours[0, :, 0], rivals[0, :, 3], ours[0, :, 1], ours[1, :, 0], rivals[1, :, 1]
    print_table(
        ["Table", "Clean", "Nearest neighbour", "False alarms", "Unlabelled", "Isolation forest"],
        ([name, *(f"{v:.3f}" for v in row)] for name, *row in zip(tables, *columns, strict=True)),
    )
    print_table(
        ["Training rows", "`views`, mean", "worst", "`bagging`, mean", "worst"], false_alarms()
    )
    large = fraud_splits(data, 2000, 5)
    pairs = [("ocsvm", "randomized"), ("linear", "randomized")]
    rows = ([d, p, evaluate(large, {"detector": d, "protocol": p})[0]] for d, p in pairs)
    print_table(["Detector, on 2,000 fraud rows", "Protocol", "Average precision"], rows)


if __name__ == "__main__":
    main()

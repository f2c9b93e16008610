"""The figures of docs/logs.md. DATA is the folder that holds skab/ and nab/.

python -m benchmarks.logs skab DATA
python -m benchmarks.logs nab DATA
python -m benchmarks.logs healthy
python -m benchmarks.logs large
"""

import json
import logging
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.stats import norm

from benchmarks.measuring import print_table, qanom
from qanom import make_detector
from qanom.detectors import JoinedViews
from qanom.detectors.distances import Vectors
from qanom.detectors.events import find_events

SKAB_TRAINING_ROWS = 400


class WithoutCircuits(JoinedViews):
    """The default detector on the angles themselves."""

    def _measured(self, views: list[np.ndarray]) -> Any:
        return _Angles(angles := np.hstack(views), np.zeros_like(angles))

    def _measure(self, rows: np.ndarray) -> Any:
        return self


class _Angles(Vectors):
    def distances(self, kernel: Any, views: Any) -> Any:
        return self.distances_of(Vectors(angles := np.hstack(views), np.zeros_like(angles)))


@click.group(help=__doc__)
def main() -> None:
    warnings.simplefilter("ignore", UserWarning)
    logging.getLogger("qanom").setLevel(logging.ERROR)


def skab_verdicts(file: Path, **options: Any) -> tuple[np.ndarray, np.ndarray]:
    """By the leaderboard's rules: the first rows train whatever their labels."""
    frame = pd.read_csv(file, sep=";")
    labels, frame = frame.pop("anomaly").to_numpy() > 0, frame.drop(columns="changepoint")
    detector = make_detector(**options).fit(frame[:SKAB_TRAINING_ROWS])
    return labels[SKAB_TRAINING_ROWS:], detector.predict(frame[SKAB_TRAINING_ROWS:]) < 0


def pooled(files: list[tuple[np.ndarray, np.ndarray]]) -> tuple[float, float]:
    """F1, and the share of normal rows that are flagged."""
    labels, flagged = map(np.concatenate, zip(*files, strict=True))
    return 2 * (labels & flagged).sum() / (labels.sum() + flagged.sum()), flagged[~labels].mean()


@main.command()
@click.argument("data", type=Path)
@click.option("--seeds", default=3)
def skab(data: Path, seeds: int) -> None:
    """The design saw every other file, from the first on."""
    files = sorted(data.glob("skab/*/*.csv"))
    designs = {
        f"`--window 10 --seed {seed}`": {"window": 10, "seed": seed} for seed in range(seeds)
    }
    designs |= {"The same without circuits": {"window": 10, "detector": WithoutCircuits}}
    designs |= {"No window": {}}

    def rows() -> Iterator[list[object]]:
        for title, options in designs.items():
            found = [skab_verdicts(file, **options) for file in files]
            parts = map(pooled, (found, found[::2], found[1::2]))
            yield [title, *(f"{f1:.3f} at {false:.1%}" for f1, false in parts)]

    print_table(["F1 at false alarms", "All files", "Design half", "Other half"], rows())


def gaussian_events(values: pd.Series, n_train: int, memory: int) -> pd.DataFrame:
    """Each value against the mean and sd of those before it, through the same test for events."""
    past = values.rolling(memory, min_periods=2)
    z = ((values - past.mean().shift()) / past.std().shift().clip(1e-9)).abs()[n_train:]
    scores = {"row": range(len(z)), "score": z, "p_value": (2 * norm.sf(z)).clip(1e-300)}
    return find_events(pd.DataFrame(scores | {"reason": ""}), spacing=10).table


@main.command()
@click.argument("data", type=Path)
def nab(data: Path) -> None:
    """An anomaly is found if an event is raised in its span. Any other event is false."""
    spans = json.loads((data / "nab" / "combined_windows.json").read_text())
    designs: dict[str, Any] = {
        "`--window 10`": {"window": 10},
        "`--window 10 --period 1d`, where two days train": {"window": 10, "period": "1d"},
        "No window": {},
        "`--window 10` without circuits": {"window": 10, "detector": WithoutCircuits},
        "Moving Gaussian of 6,400 rows": 6400,
        "Moving Gaussian of 288 rows": 288,
    }

    def counts(file: Path, design: Any) -> list[int]:
        frame = pd.read_csv(file, parse_dates=["timestamp"])
        n_train = min(int(0.15 * len(frame)), 750)
        train, test = frame[:n_train], frame[n_train:]
        if isinstance(design, int):
            events = gaussian_events(frame["value"], n_train, design)
        else:
            short = np.ptp(train["timestamp"]) < pd.Timedelta(days=2)
            options = design | ({"period": None} if short else {})
            events = make_detector(**options).fit(train).events(test)
        times = test["timestamp"].to_numpy()
        own = np.array(spans[f"{file.parent.name}/{file.name}"], "datetime64[s]")
        own = own[own[:, 1] >= times[0]]
        raised, ended = (times[events[f"{n}_row"].to_numpy(int), None] for n in ("raised", "end"))
        inside = (raised >= own[:, 0]) & (raised <= own[:, 1])
        covered = (raised <= own[:, 1]) & (ended >= own[:, 0])
        in_events = int((events["end_row"] - events["raised_row"] + 1).sum())
        found = inside.any(axis=0).sum(), len(own), (~inside.any(axis=1)).sum()
        return [*found, covered.any(axis=0).sum(), in_events, len(test)]

    def rows() -> Iterator[list[object]]:
        for title, design in designs.items():
            each = [counts(file, design) for file in sorted(data.glob("nab/*/*.csv"))]
            found, total, false, covered, inside, n_rows = np.sum(each, axis=0).tolist()
            yield [title, f"{found} of {total}", covered, false, f"{inside / n_rows:.0%}"]

    print_table(["", "Found", "Or in an open event", "False events", "Rows in events"], rows())


def healthy_log(rng: np.random.Generator, n_rows: int, correlation: float) -> np.ndarray:
    """Five independent columns of unit variance."""
    noise = rng.normal(size=(n_rows + 200, 5)) * np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], noise, axis=0)[200:]


@main.command()
@click.option("--draws", default=10)
@click.option("--train", "n_train", default=1000)
@click.option("--rows", "n_rows", default=10_000)
@click.option("--seed", default=0)
def healthy(draws: int, n_train: int, n_rows: int, seed: int) -> None:
    """False events, and the delay after a shift of 1.5 sd in two of the five columns."""

    def draw(number: int, correlation: float, window: int | None) -> list[Any]:
        rng = np.random.default_rng([seed, number])
        detector = make_detector(window=window, time="rows", keep="counts")
        found = detector.fit(healthy_log(rng, n_train, correlation)).verdicts(
            healthy_log(rng, n_rows, correlation)
        )
        scores = pd.DataFrame({"row": range(n_rows), "score": 0, "p_value": found.p_value})
        false = [
            len(
                find_events(scores.assign(reason=""), run_length=n, spacing=detector.spacing_).table
            )
            for n in (500, 5000)
        ]
        delays = []
        for _ in range(5):
            shifted = healthy_log(rng, 500, correlation)
            shifted[100:, :2] += 1.5
            raised = detector.events(shifted)["raised_row"].to_numpy(int) - 99
            delays.append(min(raised[raised > 0], default=np.inf))
        return [found.flagged.mean(), *false, *delays]

    def rows() -> Iterator[list[object]]:
        for window in (10, None):
            for correlation in (0, 0.3, 0.5, 0.7, 0.9):
                found = np.array([draw(number, correlation, window) for number in range(draws)])
                false, delays = found[:, 1:3].sum(axis=0).astype(int).tolist(), found[:, 3:]
                median = np.quantile(delays, 0.5, method="higher")
                delay = f"{median:.0f}" if median < np.inf else "over 400"
                timely, flagged = f"{np.mean(delays <= 80):.0%}", f"{found[:, 0].mean():.1%}"
                yield [window or "none", str(correlation), flagged, *false, delay, timely]

    asked = [f"Events at {n:,} ({draws * n_rows // n:,} allowed)" for n in (500, 5000)]
    print_table(["Window", "Lag-1", "Flagged", *asked, "Median delay", "Within 80 rows"], rows())


@main.command()
@click.option("--rows", "sizes", multiple=True, default=(100_000, 1_000_000))
@click.option("--command", "commands", multiple=True, default=("score", "run"))
def large(sizes: tuple[int, ...], commands: tuple[str, ...]) -> None:
    """Each command as a fresh process, with 1,000 training rows and three faults."""

    def rows() -> Iterator[list[object]]:
        for size in sizes:
            cells = healthy_log(np.random.default_rng(0), 1000 + size, 0.5).round(4)
            for column, start in enumerate(1000 + size * np.array([2, 5, 8]) // 10):
                cells[start : start + size // 100, column] += 3
            times = pd.date_range("2025-01-01", periods=len(cells), freq="s", name="time")
            frame = pd.DataFrame(cells, times, list("abcde"))
            for command in commands:
                with tempfile.TemporaryDirectory() as name:
                    train, test, run = (Path(name, n) for n in ("train.csv", "test.csv", "run"))
                    frame[:1000].to_csv(train), frame[1000:].to_csv(test)
                    words = ["run", train, "--window", 10, "--keep", "counts", "-o", run, "--json"]
                    if command == "run":
                        process = qanom(*words, "--test", test)
                    else:
                        qanom(*words, "--training", "clean", "--no-report")
                        process = qanom("score", run, test, "-o", Path(name, "new.csv"), "--json")
                    page = run / "report.html"
                    megabytes = page.stat().st_size / 1e6 if page.exists() else "-"
                costs = process.seconds, process.gigabytes, megabytes
                yield [command, size, *costs, process.result["events"]]

    print_table(["Command", "Rows", "Seconds", "Peak GB", "Report MB", "Events"], rows())


if __name__ == "__main__":
    main()

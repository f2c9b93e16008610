"""Python and the command take the same tables, and give the same verdicts for the same job."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from qanom import make_detector
from qanom.app.settings.combining import as_flags, command_line
from tests.cli.conftest import Command
from tests.generated import COLUMNS, DETECTORS

N_TRAIN, N_NEW = 60, 16
CLOCKS = {
    "dates": lambda n: {"when": pd.date_range("2025-03-01", periods=n, freq="7min")},
    "text": lambda n: {"when": pd.date_range("2025-03-01", periods=n).strftime("%Y-%m-%dT%H:%M")},
    "ticks": lambda n: {"Time_ms": 1200 + 500 * np.arange(n)},
}
WRITERS = {".csv": pd.DataFrame.to_csv, ".parquet": pd.DataFrame.to_parquet}


@dataclass(frozen=True)
class Job:
    train: pd.DataFrame
    new: pd.DataFrame
    options: dict
    suffix: str


@st.composite
def jobs(draw):
    """The last new row has a far cell. A log wanders, and its lines come in any order."""
    seed, n = draw(st.integers(0, 2**16)), N_TRAIN + N_NEW
    rng, kinds = np.random.default_rng(seed), st.sampled_from(list(COLUMNS))
    kinds = ["normal", *draw(st.lists(kinds, max_size=4))] * draw(st.sampled_from([1, 1, 100]))
    frame = pd.DataFrame({f"{kind} {i}": COLUMNS[kind](rng, n) for i, kind in enumerate(kinds)})
    frame = frame.assign(site=rng.choice(["north", "south"], n), order_id=rng.permutation(n) + 900)
    options = {"seed": seed, "false_alarm_rate": draw(st.sampled_from([0.05, 0.2, None]))}
    if clock := draw(st.sampled_from([None, *CLOCKS])):
        frame = frame.assign(**CLOCKS[clock](n))
        frame["normal 0"] += 2 * rng.normal(size=n).cumsum()
    options["time"] = draw(st.sampled_from([None, None, "rows", "none"]))
    if draw(st.booleans()):
        options["categorical"] = "site"
    if draw(st.booleans()):
        frame.loc[rng.choice(n - 1, 9), "normal 0"], options["missing"] = np.nan, "fill"
    frame.loc[n - 1, "normal 0"] = 1e4
    train, new = frame[:N_TRAIN].sample(frac=1, random_state=seed), frame[N_TRAIN:]
    options = {name: value for name, value in options.items() if value or name != "time"}
    return Job(train, new, options, draw(st.sampled_from(list(WRITERS))))


def saved(frame, path):
    WRITERS[path.suffix](frame, path, index=False)
    return path


def command(*words, **options):
    flags = as_flags({name: "none" if value is None else value for name, value in options.items()})
    return Command()(command_line(*words, *flags).removeprefix("qanom "))


def assert_same_verdicts(detector, rows, path):
    written = pd.read_csv(path, float_precision="round_trip", keep_default_na=False)
    assert np.array_equal(detector.predict(rows) == -1, written["anomaly"])
    assert np.allclose(-detector.score_samples(rows), written["score"], rtol=1e-9, atol=1e-12)
    if detector.false_alarm_rate is not None:
        assert np.array_equal(detector.p_values(rows), written["p_value"])


@pytest.mark.filterwarnings("ignore:The rbf detector does not use", "ignore:.*acts as")
@pytest.mark.parametrize("name", DETECTORS)
@settings(max_examples=5, phases=[Phase.generate])
@given(job=jobs(), labelled=st.booleans())
def test_every_detector_gives_the_commands_verdicts(name, job, labelled):
    options = job.options | {"detector": name, "qubits": 1 + (job.train.shape[1] > 5), "shots": 30}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        train, new = (saved(getattr(job, n), folder / (n + job.suffix)) for n in ("train", "new"))
        detector = make_detector(**options).fit(job.train)
        command("run", train, "--no-report", "-o", folder / "alone", **options)
        assert_same_verdicts(detector, job.train, folder / "alone/scores.csv")

        if labelled:
            rows = job.train.assign(state=["leak"] * 3 + ["ok"] * (N_TRAIN - 3))
            options |= {"label": "state", "normal_value": "ok"}
            detector, train = make_detector(**options).fit(rows), saved(rows, train)
        command("run", train, "--test", new, "--no-report", "-o", folder / "run", **options)
        assert_same_verdicts(detector, job.new, folder / "run/scores.csv")
        command("score", folder / "run", new, "-o", folder / "later.csv")
        assert_same_verdicts(detector, job.new, folder / "later.csv")

"""Logs and tables with gaps, through the commands and through Python."""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from qanom import JoinedViews, make_detector, open_run
from qanom.app.datasets import load_split
from qanom.app.runs.rows import split_document
from qanom.core.spec import Data
from tests.conftest import ROOT

QUICK = "--detector rbf --no-report"


def scores(path="run/scores.csv"):
    return pd.read_csv(path, keep_default_na=False, float_precision="round_trip")


@pytest.fixture
def log(qanom):
    """Three rows a minute, with gaps in b and a fault at the end."""
    rng = np.random.RandomState(0)
    frame = pd.DataFrame(rng.randn(180, 3).round(3), columns=["a", "b", "c"])
    frame.insert(0, "at", pd.date_range("2024-03-01", periods=60, freq="min").repeat(3))
    frame = frame.assign(pump_id=rng.randint(4, size=180), site="north", label=0)
    frame.loc[175:, ["c", "label"]] = 9, 1
    frame.loc[::4, "b"] = np.nan
    frame.to_csv("log.csv", index=False)
    return frame


def test_shuffling_a_log_changes_no_score(qanom, log):
    line = "--label label --missing fill --shots 50 --no-report"
    qanom(f"run log.csv {line} -o run")
    assert "The clock is 'at'" in qanom.stderr and "earliest normal rows train" in qanom.stderr
    shuffled = log.sample(frac=1, random_state=0)
    shuffled.to_csv("shuffled.csv", index=False)
    qanom(f"run shuffled.csv {line} -o other")
    other = scores("other/scores.csv")
    other = other.assign(row=shuffled.index[other["row"]]).sort_values("row", ignore_index=True)
    columns = ["row", "at", "score", "anomaly", "p_value", "filled"]
    assert other[columns].equals(scores()[columns]) and other["row"].min() >= 120


@pytest.mark.parametrize("form", ["column", "index", "shuffled", "read back"])
def test_python_reads_a_frame_as_the_command_reads_its_file(qanom, log, form):
    train, new = log[:120].dropna(), log[120:].dropna()
    train.to_csv("train.csv", index=False)
    new.to_csv("new.csv", index=False)
    summary = qanom(f"run train.csv --test new.csv {QUICK} -o run")
    train = {
        "column": train,
        "index": train.set_index("at"),
        "shuffled": train.sample(frac=1, random_state=0),
        "read back": pd.read_csv("train.csv"),
    }[form]
    detector = make_detector(detector="rbf").fit(train)
    assert list(detector.feature_names_in_) == summary["columns"] == ["a", "b", "c"]
    assert np.array_equal(-detector.score_samples(new), scores()["score"])


def test_every_route_fills_alike_and_no_filled_cell_is_a_reason(qanom, log):
    train, new = log[:120], log[120:].copy()
    new.loc[179, "a"], new.loc[121, ["a", "b", "c"]] = np.nan, np.nan
    train.to_csv("train.csv", index=False)
    new.to_csv("new.csv", index=False)
    qanom(f"run train.csv --test new.csv --missing fill {QUICK} -o run")
    table = scores()
    assert table["filled"][[0, 1, 2, 59]].tolist() == ["b", "a;b;c", "", "a"]
    assert table["anomaly"][55:].all()
    for filled, reason in zip(table["filled"], table["reason"], strict=True):
        assert not {*filled.split(";")} & {*reason.split(";")} - {""}
    qanom("score run new.csv -o later.csv")
    qanom("export run --what run -o run.h5")
    qanom("analyze run.h5 -o again --no-report")
    for path in ("later.csv", "again/scores.csv"):
        assert scores(path)[["score", "filled"]].equals(table[["score", "filled"]])
    assert open_run("run.h5").split.train.times.max() == 39  # the order travels, and no date
    detector = make_detector(detector="rbf", missing="fill").fit(train)
    assert np.array_equal(-detector.score_samples(new), table["score"])
    assert (detector.explain(new).to_numpy()[new[["a", "b", "c"]].isna()] == 0).all()


def test_an_array_is_all_features_unless_time_names_a_column():
    rows = np.column_stack([np.arange(60), np.random.RandomState(0).randn(60, 2)])
    for time, width in [(None, 3), ("rows", 3), ("column1", 2), (0, 2)]:
        detector = clone(JoinedViews(n_components=1).set_columns(time=time)).fit(rows)
        assert (detector.n_features_in_, len(detector.predict(rows[:4]))) == (width, 4)


def test_none_is_a_false_alarm_rate_in_python():
    assert make_detector(false_alarm_rate=None).false_alarm_rate is None


def test_a_run_stores_its_clock_or_that_it_has_none(qanom, log):
    for time, expected in [("none", None), ("rows", np.arange(180))]:
        qanom(f"run log.csv --time {time} --missing fill {QUICK} -o {time}")
        assert np.array_equal(open_run(time).split.train.times, expected)
    assert "--time rows, not at" in qanom.refuses("run log.csv --time at -o rows")


def test_a_run_of_0_2_keeps_a_feature_that_is_now_the_clock(qanom):
    with tarfile.open(ROOT / "tests/store/version-1/kinds/log.tar.xz") as archive:
        archive.extractall(filter="data")
    before = open_run("log").split
    assert np.array_equal(before.train.times, before.train.rows)
    for name, table in (("train", before.train), ("test", before.test)):
        frame = pd.DataFrame(table.features, columns=table.schema.columns)
        frame.assign(**table.carried).to_csv(f"{name}.csv", index=False)
    summary = qanom("run train.csv --test test.csv -o log --no-report")
    assert summary["new_circuits"] == 0 and "Time_ms" in summary["columns"]
    assert np.array_equal(open_run("log").split.train.times, before.train.rows)


def test_a_table_without_a_clock_keeps_its_studys_folder(qanom):
    Path("walk.csv").write_text("a\n" + "".join(f"{abs(n - 50)}.5\n" for n in range(100)))
    split = load_split(Data(table="walk.csv", time="none"), 0)
    assert (
        split_document(split).description["digest"] == "4eb0f1c67bfe6c0f"
    )  # as qanom 0.2 computes it


def test_the_reported_clock_is_no_feature(qanom, shared_cases):
    folder = shared_cases / "clock"
    summary = qanom(f"run {folder}/train.csv --test {folder}/later.csv --no-report -o run")
    # 5% of 120 rows, and three standard deviations.
    assert summary["flagged"] <= 14 and "Time_ms" in scores()


def test_the_reported_folder_is_read(qanom, shared_cases):
    assert (
        qanom(f"run {shared_cases}/parquet-folder/readings.parquet {QUICK} -o run")["rows"] == 200
    )

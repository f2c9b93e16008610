"""Windows, events, updates and `qanom.load`, on runs that the command made."""

import html
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qanom import QanomError, load, make_detector, open_run
from qanom.app.report.page import _image
from qanom.app.report.timeline import log_figure


def read(path):
    return pd.read_csv(path, float_precision="round_trip").fillna({"reason": ""})


@pytest.fixture
def log(qanom):
    """200 rows train. In the 150 after them, flow sticks from row 40 to row 119."""
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(350, 2)), columns=["flow", "heat"])
    frame.insert(0, "time", pd.date_range("2025-03-01", periods=350, freq="min"))
    frame.loc[240:319, "flow"] = 0.1
    cuts = {"train": (0, 200), "later": (200, 350), "a": (200, 255), "b": (255, 300)}
    for name, (start, stop) in (cuts | {"c": (300, 350)}).items():
        frame[start:stop].to_csv(f"{name}.csv", index=False)
    return frame


def test_a_stuck_sensor_is_an_event(qanom, shared_cases):
    case = shared_cases / "stuck-sensor"
    found = qanom(f"run {case}/train.csv --test {case}/later.csv --label label --window 10 -o run")
    (event,) = read("run/events.csv").itertuples()
    assert found["recall"] >= 0.75 and found["circuits"] == 12 * 420
    assert 50 < event.raised_row < 90 and event.reason == "temp: spread low"
    page = Path("run/report.html").read_text()
    assert page.index("<img") < page.index(event.raised_time) < page.index("<h2>Scores")


def test_a_processors_change_is_one_event(qanom, shared_data):
    jobs = np.load(shared_data / "ibm_jobs.npz")
    np.savez("belem.npz", counts=jobs["belem"], time=jobs["belem_time"])
    qanom("import belem.npz --bit-order little -o run")
    assert qanom("analyze run --train-rows 0:200 --no-report")["flagged"] > 500
    (event,) = read("run/events.csv").itertuples()
    assert event.raised_time.startswith("2021-02-24 07") and event.reason == "q1"
    verdicts = load("run").predict(open_run("run").measurements)[200:] < 0
    assert verdicts.tolist() == (read("run/scores.csv").anomaly == 1).tolist()


def test_later_tables_go_on_where_the_last_ended(qanom, log):
    qanom("run train.csv --test later.csv --window 10 --no-report -o whole")
    qanom("run train.csv --test a.csv --window 10 --no-report -o run")
    for name in "bcb":
        qanom(f"score run {name}.csv -o {name}-scores.csv")
    scores = pd.concat(map(read, ["run/scores.csv", "b-scores.csv", "c-scores.csv"]))
    assert scores.score.tolist() == read("whole/scores.csv").score.tolist()
    assert len(open_run("run").store.names("records", "ending-")) == 2
    whole, b, c = map(read, ["whole/events.csv", "b-scores.events.csv", "c-scores.events.csv"])
    assert read("run/events.csv").empty
    assert (b.raised_row[0] + 55, b.ongoing[0]) == (whole.raised_row[0], 1)
    assert c[["start_row", "raised_row"]].isna().all(axis=None)
    same = ["start_time", "raised_time", "end_time", "peak_score", "reason"]
    assert c[same].equals(whole[same])
    assert load("run").events(log[300:])[same].to_dict() == whole[same].to_dict()
    python = make_detector(window=10).fit(log[:200])
    assert (-python.score_samples(log[200:])).tolist() == scores.score.tolist()
    qanom("export run --what run -o run.h5")
    assert not open_run("run.h5").store.names("records", "ending-")


def test_the_run_length_changes_events_without_a_shot(qanom, log, contents):
    assert qanom("run train.csv --test later.csv --window 10 --no-report -o run")["events"] == 1
    assert qanom("analyze run --run-length 1e12 --no-report")["events"] == 0
    qanom("analyze run --false-alarm-rate none --no-report")
    assert not Path("run/events.csv").exists()
    Path("run/events.csv").write_text("mine")
    assert "overwrite" in qanom.refuses("analyze run")
    Path("new.events.csv").write_text("mine")
    before = contents()
    assert "overwrite new.events.csv" in qanom.refuses("score run c.csv -o new.csv")
    assert contents() == before


def test_only_a_log_has_events_and_a_note_on_windows(qanom, log):
    assert "events" in qanom("run train.csv --no-report -o log")
    assert "--window 10" in qanom.stderr
    assert "events" not in qanom("run plant.csv --label bad --no-report -o table")
    assert "--window" not in qanom.stderr and not Path("table/events.csv").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--window 41", "--window 40 or less"),
        ("--window 1", "window must be greater than or equal to 2"),
        ("--window 10 --time none", "need a clock"),
        ("--period 1d", "cover 0.14 periods"),
        ("--run-length 0", "run_length must be greater than 0"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_anything_runs(qanom, log, options, message):
    assert message in qanom.refuses(f"run train.csv {options} -o run")
    assert not Path("run").exists()


def test_an_update_is_kept_and_earlier_scores_can_be_had_again(qanom, log):
    log[200:230].assign(heat=log.heat + 8).to_csv("hot.csv", index=False)
    log[320:].assign(heat=log.heat + 8).to_csv("hotter.csv", index=False)
    qanom("run train.csv --test a.csv --no-report -o run")
    own = Path("run/scores.csv").read_bytes()
    assert qanom("score run hotter.csv -o before.csv")["flagged"] == 30
    found = qanom("update run hot.csv")
    assert (found["added_rows"], found["new_circuits"], found["updates"]) == (30, 360, 1)
    assert qanom("update run hot.csv --rows 3:9,20")["added_rows"] == 0
    assert "no range" in qanom.refuses("update run hot.csv --rows 20:31")
    after = qanom("score run hotter.csv -o after.csv")
    assert after["flagged"] < 8 and after["new_circuits"] == 0
    qanom("score run hotter.csv --updates 0 -o again.csv")
    assert Path("again.csv").read_bytes() == Path("before.csv").read_bytes()
    assert "0 to 1" in qanom.refuses("score run hotter.csv --updates 2 -o again.csv")
    assert "views" in qanom.refuses("score run hotter.csv --detector bagging -o again.csv")
    qanom("analyze run --no-report")
    assert Path("run/scores.csv").read_bytes() == own
    qanom("export run --what run -o run.h5")
    for run in ("run", "run.h5"):
        assert load(run).p_values(read("hotter.csv")).tolist() == read("after.csv").p_value.tolist()


@pytest.mark.parametrize(
    "options",
    ["--missing fill --categorical kind", "--missing fill --window 5 --period 20min"],
)
def test_a_loaded_run_gives_the_commands_verdicts(qanom, log, options, monkeypatch):
    frame = log.assign(kind=["x", "y"] * 175, heat=log.heat.mask(log.index % 19 == 0))
    frame.loc[340, ["kind", "flow"]] = "z", 9
    frame[:200].to_csv("train.csv", index=False)
    frame[200:].to_csv("later.csv", index=False)
    qanom(f"run train.csv {options} --no-report -o run")
    qanom("export run --what run -o run.h5")
    qanom("score run later.csv -o new.csv")
    monkeypatch.setattr(pickle, "loads", None)
    expected, later = read("new.csv"), read("later.csv").iloc[:, ::-1]
    for detector in map(load, ("run", "run.h5")):
        assert detector.kernel_.usage.new.circuits == 0
        assert detector.p_values(later).tolist() == expected.p_value.tolist()
        assert detector.reasons(later) == expected.reason.tolist()


def test_a_loaded_run_imports_and_spends_nothing_unasked(qanom, log, monkeypatch):
    Path("rented.py").write_text(
        "from qanom.backends.statevector import StatevectorBackend\n"
        "def make():\n    backend = StatevectorBackend()\n    backend.paid = True\n"
        "    return backend\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    qanom("run train.csv --backend rented:make --max-shots 1e9 --no-report -o run")
    del sys.modules["rented"]
    assert len(load("run").predict(log[:200])) == 200
    with pytest.raises(QanomError, match="not measured"):
        load("run").predict(log[200:210])
    assert "rented" not in sys.modules
    with pytest.raises(QanomError, match="Set a limit"):
        load("run", backend="rented:make").predict(log[200:210])
    detector = load("run", backend="rented:make", max_shots=630_000)
    detector.predict(log[200:210])
    assert detector.kernel_.usage.new.shots == 30_000
    del sys.modules["rented"]


def test_a_logs_page_keeps_the_users_text_as_text(qanom, log):
    name = "=<b>$\\x$"
    log.rename(columns={"flow": name}).to_csv("all.csv", index=False)
    qanom("run all.csv --train-size 200 --window 10 -o run")
    assert read("run/events.csv").reason[0] == f"'{name}: spread low"
    page = Path("run/report.html").read_text()
    assert html.escape(name) in page and not re.search("=<b>", page)


def test_the_figure_of_a_million_rows_is_small_and_keeps_a_spike():
    score, times = np.random.default_rng(0).random(10**6), np.arange(10**6).astype("M8[s]")
    score[123_456] = 9
    events = np.arange(0, 10**6 - 2000, 2500)[:, None] + [0, 5, 10]
    figure = log_figure(times, score, 0.95, events, [("a", score)] * 6)
    assert figure.axes[0].get_ylim()[1] > 9
    assert len(_image(figure)) < 3e6


def test_the_events_of_later_states_go_on_from_the_runs(qanom):
    rng, times = np.random.default_rng(0), np.arange(100).astype("M8[h]")
    counts = rng.multinomial(200, [[[0.7, 0.3]]] * 80 + [[[0.3, 0.7]]] * 20)
    np.savez("jobs.npz", counts=counts[:90], time=times[:90])
    qanom("import jobs.npz --bit-order big -o run")
    qanom("analyze run --train-rows 0:60 --run-length 1000 --no-report")
    for job in (90, 91):
        np.savez("later.npz", counts=counts[[job]], time=times[[job]])
        found = qanom("score run later.npz -o new.csv")
        assert (found["events"], found["run_length"]) == (1, 1000)
    (event,) = read("new.events.csv").itertuples()
    assert (event.raised_time, event.end_row) == (read("run/events.csv").raised_time[0], 0)
    assert len(open_run("run").store.names("records", "ending-")) == 2

"""Real tables through the commands: labels, categories, reasons, and outputs that do no harm."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qanom import load, make_detector, open_run
from qanom.app.datasets import load_split
from qanom.core.spec import Data

QUICK = "--detector rbf --no-report"


def scores(path="run/scores.csv"):
    return pd.read_csv(path, keep_default_na=False, float_precision="round_trip")


@pytest.fixture
def flows(qanom):
    rng = np.random.RandomState(0)
    frame = pd.DataFrame(rng.randn(160, 3), columns=["a", "b", "c"])
    frame["service"] = rng.choice(["http", "mail", "dns"], 160)
    frame["kind"] = ["normal"] * 140 + ["scan, slow"] * 10 + ["flood"] * 10
    frame.loc[140:149, "service"], frame.loc[150:, "b"] = "telnet", 40
    frame.to_csv("flows.csv", index=False)
    return frame


def test_alarms_have_reasons_also_from_a_stored_run(qanom, flows):
    line = "run flows.csv --label kind --normal-value normal --categorical auto -o run"
    assert qanom(line)["columns"] == ["a", "b", "c", "service"]
    table = scores()
    first = table.set_index("row")["reason"].str.split(";").str[0]
    assert first.loc[140:].tolist() == ["service"] * 10 + ["b"] * 10
    assert ((table["reason"] != "") == table["anomaly"]).all()
    qanom("export run --what run -o run.h5")
    assert qanom("analyze run.h5 -o again")["new_circuits"] == 0
    assert scores("again/scores.csv")["reason"].equals(table["reason"])
    flows[:2].assign(service=["HTTP", "ssh"]).iloc[:, ::-1].to_csv("later.csv", index=False)
    qanom("score run later.csv -o new.csv")
    assert scores("new.csv")["reason"].tolist()[1].startswith("service")


def test_python_gives_the_commands_scores(qanom, flows):
    flows[:120].to_csv("train.csv", index=False)
    flows[120:].to_csv("test.csv", index=False)
    options = "--label kind --normal-value normal --categorical service --no-report"
    qanom(f"run train.csv --test test.csv {options} -o run")
    detector = make_detector(label="kind", normal_value="normal", categorical=["service"])
    assert np.array_equal(-detector.fit(flows[:120]).score_samples(flows[120:]), scores()["score"])


def test_text_is_carried_and_named_unless_asked_for(qanom, flows):
    qanom(f"run flows.csv --label kind --normal-value normal {QUICK} -o run")
    assert "look like categories: 'service'" in qanom.stderr and "service" in scores()


@pytest.mark.parametrize(
    "options",
    [
        "--anomaly-value 'scan, slow' --anomaly-value flood --ignore a --ignore c",
        "--normal-value normal --ignore a,c",
        "--spec spec.toml",
    ],
)
def test_every_value_of_a_repeated_flag_counts(qanom, flows, options):
    Path("spec.toml").write_text('[data]\nanomaly_value=["flood","scan, slow"]\nignore=["c","a"]')
    assert qanom(f"run flows.csv --label kind {options} {QUICK} -o run")["columns"] == ["b"]
    assert open_run("run").split.test.labels.sum() == 20
    qanom(f"run flows.csv --label kind {options} {QUICK} -o run")


def test_no_label_is_passed_over_unnoticed(qanom, flows):
    line = f"run flows.csv --label kind {QUICK} -o run"
    assert "neither" in qanom.refuses(f"{line} --normal-value normal --anomaly-value flood")
    assert "No row has 'flod'" in qanom.refuses(
        f"{line} --anomaly-value flood --anomaly-value flod"
    )
    qanom(f"{line} --anomaly-value flood --seed 1 --seed 2")
    assert "'scan, slow' all count as normal" in qanom.stderr
    assert "--seed takes one value" in qanom.stderr


def test_a_users_file_is_never_overwritten(qanom, contents):
    qanom("run plant.csv --label bad --protocol exact --no-report -o run")
    qanom("run plant.csv --label bad --shots 10 --no-report -o other")
    shutil.copy("plant.csv", "later.csv")
    np.savez("mine.npz", X=np.eye(3))
    for _ in range(2):  # its own output may be replaced
        qanom("score run later.csv -o new.csv")
        qanom("export other --what run -o other.h5")
        for suffix in ("csv", "npz", "h5"):
            qanom(f"export run -o kernel.{suffix}")
    scores("new.csv").assign(checked="yes").to_csv("annotated.csv", index=False)
    before = contents(".")
    for line in (
        "score run later.csv -o plant.csv",
        "score run later.csv -o annotated.csv",
        "score run later.csv -o other.h5",
        "export run -o plant.csv",
        "export run -o mine.npz",
        "export run -o other.h5",
        "export run --what run -o other.h5",
        "export run --what run -o kernel.h5",
    ):
        assert "would overwrite" in qanom.refuses(line)
    assert contents(".") == before


def test_an_archive_with_more_shots_than_the_run_stays(qanom):
    qanom("run plant.csv --label bad --shots 10 --no-report -o run")
    shutil.copytree("run", "older")
    qanom("run -o run --shots 20 --no-report")
    qanom("export run --what run -o run.h5")
    assert "would overwrite" in qanom.refuses("export older --what run -o run.h5")


def test_carried_columns_travel_only_when_asked_for_and_still_there(qanom):
    table = pd.read_csv("plant.csv", dtype=str).assign(owner=[f"Owner{n}" for n in range(126)])

    def exported(frame, flags=""):
        frame.to_csv("plant.csv", index=False)
        expected = qanom(f"run plant.csv --label bad {QUICK} -o run")["roc_auc"]
        qanom(f"export run --what run {flags} -o run.h5")
        assert qanom("analyze run.h5 -o again --no-report")["roc_auc"] == expected
        store = open_run("run.h5").store
        return str([store.get(name).description for name in store.names("records")])

    assert "Owner125" not in exported(table)
    assert "Owner125" in exported(table, "--with-carried")
    rest = exported(table.drop(columns="owner"), "--with-carried")
    assert "Owner" not in rest and "s125" in rest


@pytest.mark.parametrize(
    ("table", "options", "columns", "anomalies"),
    [
        ("several-labels/flows.txt", {"label": "column10", "normal_value": "normal"}, 7, 120),
        ("label-as-feature/payments.csv", {}, 4, None),
        ("id-features/train.csv", {"test": "test.csv", "label": "isFraud"}, 4, None),
        (
            "label-only-in-test/normal.csv",
            {"test": "valve.csv", "label": "anomaly", "ignore": ["changepoint"]},
            3,
            10,
        ),
        ("duplicate-header/flows.csv", {"label": "Label", "normal_value": "BENIGN"}, 6, 10),
    ],
)
def test_the_reported_cases(shared_cases, table, options, columns, anomalies):
    path = shared_cases / table
    beside = {"test": path.with_name(options["test"])} if "test" in options else {}
    split = load_split(Data(table=path, **options | beside), 0)
    labels = split.test.labels
    assert (split.shape[2], None if labels is None else labels.sum()) == (columns, anomalies)
    assert not {"isFraud", "TransactionID", "id"} & {*split.train.schema.columns}


def test_categories_find_more_intrusions(qanom, shared_data):
    tables = f"{shared_data}/nsl_kdd_train.csv --test {shared_data}/nsl_kdd_test.csv"
    options = "--label attack --normal-value normal --categorical auto --no-report"
    assert qanom(f"run {tables} {options} -o run")["roc_auc"] >= 0.945


def test_the_report_shows_unusual_values_beside_normal_ones(qanom, flows):
    flows.loc[140:149, "service"], flows["b"] = "<b>telnet", np.arange(160) % 5 + 10**7
    flows.loc[150:, "b"] += 90
    flows.to_csv("flows.csv", index=False)
    qanom(
        "run flows.csv --label kind --normal-value normal --categorical auto --detector rbf -o run"
    )
    page = Path("run/report.html").read_text("utf-8")
    assert "&lt;b&gt;telnet" in page and "never seen in training" in page
    assert "10000000 to 10000004" in page and ">1000009" in page


def test_columns_go_to_the_symbols_of_their_names_beside_a_label(qanom, monkeypatch):
    Path("named_turns.py").write_text(
        "import cirq, sympy, qanom\n"
        "a, b = sympy.symbols('a b')\n"
        "gates = cirq.ry(a)(cirq.q(0)), cirq.ry(b / 4)(cirq.q(1))\n"
        "turns = qanom.CircuitFeatureMap(cirq.Circuit(gates))\n"
    )
    monkeypatch.syspath_prepend(".")
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)) / 2, columns=["b", "a"])
    frame.loc[[3, 70], "b"], frame["bad"] = np.nan, 0
    frame[:60].to_csv("train.csv", index=False)
    frame[60:].to_csv("test.csv", index=False)
    options = {"feature_map": "named_turns:turns", "missing": "fill"}
    line = "run train.csv --test test.csv --ignore bad --no-report -o run"
    line += " --feature-map named_turns:turns --missing fill"
    assert qanom(line)["columns"] == ["a", "b"]
    assert qanom(line)["new_circuits"] == 0
    for rows, label in ((frame[["a", "b"]], None), (frame, "bad")):
        detector = make_detector(**options, label=label).fit(rows[:60])
        assert np.allclose(-detector.score_samples(rows[60:]), scores()["score"])


def test_a_loaded_detector_adds_no_anomalies_under_the_label_that_it_is_given(qanom):
    qanom("run plant.csv --label bad --components 1 --no-report -o run")
    later = pd.read_csv("plant.csv")[115:]
    worded = later.assign(state=later.bad.map({0: "ok", 1: "leak"})).drop(columns="bad")
    for options, rows in (({}, later), ({"label": "state", "normal_value": "ok"}, worded)):
        assert (load("run", **options).partial_fit(rows).predict(rows[5:]) == -1).all()

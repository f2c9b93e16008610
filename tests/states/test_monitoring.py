import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray
from sklearn.metrics import roc_auc_score

from qanom import Shadows, StateDetector, open_run
from qanom.states import state_kernel
from tests.states.physics import copies, product_shadows


@pytest.fixture
def lab(qanom):
    """50 states in two files. Qubit 2 sticks in the last five."""
    rng = np.random.default_rng(0)
    shadows = product_shadows(copies(4, 50, rng), 200, rng)
    bits, bases, label = shadows.bits.astype(int), shadows.bases, np.arange(50) >= 45
    bits[label, :, 2] = 1
    time = np.datetime64("2026-05-01T12:00") + np.arange(50)
    np.savez("early.npz", bits=bits[:40], recipes=bases[:40], time=time[:40], label=label[:40])
    bits, bases = bits[:, :150], bases[:, :150]
    np.savez("later.npz", bits=bits[40:], bases=bases[40:], time=time[40:], label=label[40:])
    assert qanom("import early.npz later.npz -o run")["shots"] == 40 * 200 + 10 * 150
    return qanom


def stored(path):
    shots = open_run(path).shots
    return Shadows(shots["bits"].values, shots["bases"].values, shots["shots"].values)


def test_analysis_of_shadows(lab):
    summary, scores = lab("analyze run --train-rows 0:39"), pd.read_csv("run/scores.csv")
    assert scores["row"].tolist() == list(range(39, 50)) and summary["roc_auc"] == 1
    assert scores["reason"][6:].tolist() == ["q2"] * 5 and scores["anomaly"][6:].all()
    assert scores.loc[1, ["source", "point", "time"]].tolist() == [
        "later.npz",
        0,
        "2026-05-01 12:40:00",
    ]
    detector = StateDetector().fit(stored("run")[:39])
    assert np.allclose(scores["score"], -detector.score_samples(stored("run")[39:]))
    assert np.allclose(scores["p_value"], detector.p_values(stored("run")[39:]))
    assert Path("run/report.html").read_text().count("<img") == 2
    again = lab("analyze run --kernel shadow --false-alarm-rate 0.1 --no-report")
    assert again["training_rows"] == 39 and again["roc_auc"] == 1
    assert len(lab("info run")["analyses"]) == 2 and not Path("run/report.html").exists()


def test_later_shots_meet_the_same_model(lab):
    assert "--train-rows 0:25" in lab.refuses("score run later.npz -o new.csv")
    lab("analyze run --train-rows :20,21:40 --locality 2 --subsets 0+1,2+3 --no-report")
    for _ in range(2):
        assert lab("score run later.npz -o new.csv")["rows"] == 10
    new, all_rows = pd.read_csv("new.csv"), pd.read_csv("run/scores.csv")
    assert np.allclose(new["score"], all_rows["score"][1:])
    assert "overwrite" in lab.refuses("score run later.npz -o plant.csv")
    assert "belongs to the run" in lab.refuses("score run later.npz -o run/scores.csv")
    np.savez("narrow.npz", bits=np.zeros((5, 3)), bases=np.zeros((5, 3)))
    assert "3 qubits, not 4" in lab.refuses("score run narrow.npz -o new.csv")


def test_states_that_are_imported_later_do_not_train(lab):
    lab("import early.npz -o watch")
    first = lab("analyze watch --train-rows 1: --no-report")
    lab("import later.npz -o watch")
    again = lab("analyze watch --no-report")
    assert (again["rows"], again["threshold"]) == (11, first["threshold"])


def test_all_rows_may_train(lab):
    summary = lab("analyze run --train-rows : -o elsewhere")
    assert summary["rows"] == summary["training_rows"] == 50
    assert "labelled as anomalies" in lab.stderr and not Path("run/scores.csv").exists()


@pytest.mark.parametrize("name", ["copy.npz", "copy.h5"])
def test_exported_shadows_import_again(lab, name):
    lab(f"export run --what shadows -o {name}")
    lab(f"import {name} -o copy")
    assert (stored("copy").measurements.keys() == stored("run").measurements.keys()).all()
    frames = []
    for run in ("run", "copy"):
        lab(f"analyze {run} --train-rows 0:39 --no-report")
        frames.append(pd.read_csv(f"{run}/scores.csv").drop(columns=["source", "point"]))
    pd.testing.assert_frame_equal(*frames)
    assert "exists" in lab.refuses("export run --what shadows -o early.npz")


def test_exports_of_the_kernel_and_the_run(lab):
    lab("analyze run --train-rows 0:20 --subsets 0+1 --no-report")
    lab("export run --locality 2 --gamma 0.5 -o kernel.h5")
    expected = state_kernel(stored("run"), locality=2, gamma=0.5)["value"]
    assert np.allclose(xarray.load_dataset("kernel.h5")["value"], expected)
    lab("export run --what run -o whole.h5")
    line = "analyze whole.h5 --train-rows 0:39 --subsets auto -o out --no-report"
    assert lab(line)["roc_auc"] == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("analyze run", "Say which of the 50 states are normal"),
        ("analyze run --train-rows 0:51", "past the 50"),
        ("analyze run --train-rows 9:3", "is empty"),
        ("analyze run --train-rows 0-20", "names no rows"),
        ("analyze run --train-rows 0:2", "too few"),
        ("analyze run --train-rows 0:20 --nu 0.2", "--nu does not apply"),
        ("analyze run --train-rows 0:20 --locality two", "--locality"),
        ("analyze run --train-rows 0:20 --subsets ring", "--subsets is"),
        ("analyze run --train-rows 0:20 --false-alarm-rate 2", "less than 1"),
        ("import early.npz --bit-order little -o other", "from 0"),
        ("score run shots.npz --train-rows 0:20 -o new.csv", "only one holds shadows"),
        ("import cut.npz -o other", "cut.npz cannot be read"),
        ("import bad.npz -o other", "bad.npz: bases are 0, 1 and 2"),
        ("import shots.npz --qubits 4 --bit-order big -o run", "only one holds shadows"),
    ],
)
def test_refusals(lab, line, message):
    np.savez("bad.npz", bits=np.zeros((5, 4)), bases=np.full((5, 4), 3))
    np.savez("shots.npz", outcomes=np.zeros((2, 2, 5), int))
    Path("cut.npz").write_bytes(Path("early.npz").read_bytes()[:1000])
    assert message in lab.refuses(line)
    assert not Path("other").exists() and not Path("run/scores.csv").exists()


def test_a_table_takes_no_option_of_states(qanom):
    qanom("run plant.csv --detector rbf --no-report -o table")
    assert "imported" in qanom.refuses("analyze table --train-rows 0:20")


def test_names_stay_text_and_a_stray_array_is_left_out(qanom):
    names = [f"=<script>{k}" for k in range(6)]
    counts = {name: [{"00": 90 - k, "01": 10 + k}] for k, name in enumerate(names)}
    Path("jobs.json").write_text(json.dumps({"counts": counts, "time": [1, 2]}))
    qanom("import jobs.json --bit-order little -o run")
    assert "time is left out" in qanom.stderr
    qanom("analyze run --train-rows 0:4")
    assert pd.read_csv("run/scores.csv")["point"][0] == "'=<script>4"
    assert not re.search("<script", Path("run/report.html").read_text())
    shutil.copy("jobs.json", "same.json")
    qanom("score run same.json -o new.csv")
    assert np.allclose(pd.read_csv("new.csv")["score"][4:], pd.read_csv("run/scores.csv")["score"])


def test_another_processor_is_told_from_the_next_jobs(qanom, shared_data):
    data = np.load(shared_data / "ibm_jobs.npz")
    np.savez("belem.npz", counts=data["belem"][:300], time=data["belem_time"][:300])
    np.savez("quito.npz", counts=data["quito"], time=data["quito_time"])
    qanom("import belem.npz quito.npz --bit-order little --same-settings -o run")
    qanom("analyze run --train-rows 0:200 --no-report")
    scores = pd.read_csv("run/scores.csv")
    assert roc_auc_score(scores["source"] == "quito.npz", scores["score"]) > 0.99
    assert scores["anomaly"][100:].all()


def save(name, rows, order=(0, 1, 2, 3), **more):
    """Part of one log of shadows, whose qubits all differ, with its qubits in that order."""
    rng, order = np.random.default_rng(0), list(order)
    bits = rng.random((30, 100, 4)) < [0.1, 0.3, 0.6, 0.9]
    bases, names = rng.integers(0, 3, bits.shape), np.array(list("abcd"))
    arrays = {"bits": bits[rows][..., order], "bases": bases[rows][..., order]}
    arrays |= {"qubits": names[order], "time": np.arange(30.0)[rows]} | more
    np.savez(name, **{name: each for name, each in arrays.items() if each is not None})


def test_later_shadows_are_matched_by_name_and_may_be_kept_once_scored(qanom):
    order, places = [2, 0, 3, 1], np.array([[0, 0], [5, 0], [5, 1], [0, 1]])
    save("whole.npz", np.s_[:], positions=places)
    save("early.npz", np.s_[:20])
    save("later.npz", np.s_[20:], order, positions=places[order])
    for name in ("whole", "early"):
        qanom(f"import {name}.npz -o {name}")
        qanom(f"analyze {name} --train-rows 0:20 --no-report")
    qanom("score early later.npz -o new.csv")
    assert np.allclose(pd.read_csv("new.csv")["score"], pd.read_csv("whole/scores.csv")["score"])
    assert qanom("import later.npz -o early")["points"] == 30
    assert (stored("early").bits == stored("whole").bits).all()
    assert (open_run("early").states.positions == places).all()


@pytest.mark.parametrize(
    ("rows", "changes", "points"),
    [
        (np.s_[:20], {"order": [3, 1, 0, 2]}, 20),
        (np.s_[:20], {"time": None}, 20),
        (np.s_[:20], {"qubits": list("dcba")}, 40),
        (np.s_[:20], {"time": 20.0 + np.arange(20)}, 40),
        (np.s_[:], {}, 30),
        (np.s_[5:10], {}, 20),
        (np.s_[5:10], {"time": None}, 25),
    ],
)
def test_a_point_is_added_once_and_another_with_equal_shots_is_kept(qanom, rows, changes, points):
    save("first.npz", np.s_[:20])
    save("second.npz", rows, **changes)
    qanom("import first.npz -o run")
    for line in ("second.npz -o run", "first.npz second.npz -o run", "first.npz second.npz -o new"):
        assert qanom(f"import {line}")["points"] == points


def test_a_file_is_not_held_against_every_other(qanom, monkeypatch):
    from qanom.app.workflows import importing

    for number in range(30):
        save(f"job{number}.npz", [number])
    calls = []
    monkeypatch.setattr(importing, "_check_together", lambda *files: calls.append(files))
    assert qanom(f"import {' '.join(f'job{n}.npz' for n in range(30))} -o run")["points"] == 30
    assert len(calls) < 60

"""A run of each kind, as qanom 0.2 left it. version-1/kinds/README.md says how each was made."""

import json
import shlex
import tarfile
from pathlib import Path

import cirq
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from qanom import StateDetector, open_run
from qanom.cli import main

FROZEN = Path(__file__).parent / "version-1" / "kinds"
TABLES = [
    "categories",
    "unlabelled",
    "log",
    "log-bagging",
    "paper",
    "lanes",
    "folds",
    "drift",
    "trained",
]
# The SVM's solver stops within 1e-6, wherever a machine's last bits lead it.
SOLVED = ("log-bagging", "paper", "folds")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def thaw(name):
    with tarfile.open(FROZEN / f"{name}.tar.xz") as archive:
        archive.extractall(filter="data")


def qanom(line):
    result = CliRunner().invoke(main, [*shlex.split(line), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def assert_scores(path, name):
    ours, expected = pd.read_csv(path), pd.read_csv(FROZEN / f"{name}.csv")
    assert ours[["row", "anomaly"]].equals(expected[["row", "anomaly"]])
    tolerance = 1e-3 if name in SOLVED else 1e-5
    np.testing.assert_allclose(ours["score"], expected["score"], rtol=0, atol=tolerance)
    if "p_value" in expected:
        np.testing.assert_allclose(ours["p_value"], expected["p_value"], rtol=1e-9)


def stored_shots(name):
    return {path.name: path.read_bytes() for path in Path(name, "segments").glob("*.h5")}


@pytest.mark.parametrize("name", [*TABLES, "categories.h5"])
def test_a_run_opens_whole_and_gives_its_scores(name):
    thaw(name)
    held = qanom(f"info {name} --verify")
    assert (held["verified"], held["complete"]) == (True, True)
    assert qanom(f"analyze {name} -o again --no-report")["new_circuits"] == 0
    assert_scores("again/scores.csv", Path(name).stem)


@pytest.mark.parametrize("name", TABLES)
def test_a_run_resumes_and_tops_up_without_paying_twice(name):
    thaw(name)
    before, held = stored_shots(name), qanom(f"info {name}")
    assert qanom(f"run -o {name} --no-report")["new_circuits"] == 0
    assert_scores(f"{name}/scores.csv", name)
    assert stored_shots(name) == before

    shots = held["shots_a_circuit"]
    qanom(f"run -o {name} --shots {2 * shots} --no-report")
    assert stored_shots(name).items() > before.items()
    store = open_run(name).store
    added = [segment for segment in store.names("segments") if Path(segment).name not in before]
    facts = [store.get(segment, ()).description for segment in added]
    # Every further job starts where the stored shots end. Twirls share a circuit's shots.
    each = shots // 2 if name == "folds" else shots
    assert {(job["first_shot"], job["requested_shots"]) for job in facts} == {(each, each)}


def test_an_archive_unpacks_to_a_run_that_resumes():
    thaw("categories.h5")
    qanom("import categories.h5 -o copy")
    assert qanom("run -o copy --no-report")["new_circuits"] == 0
    assert_scores("copy/scores.csv", "categories")


def test_a_later_batch_keeps_its_correction_for_drift():
    thaw("drift")
    rows = shlex.quote(str(FROZEN / "drift-later-rows.csv"))
    scored = qanom(f"score drift {rows} -o later.csv --drift-tilt 0.15 --drift warn")
    assert scored["new_circuits"] == 0
    assert_scores("later.csv", "drift-later")


def test_a_pending_job_is_collected_and_not_sent_again():
    thaw("pending")
    (job,) = qanom("info pending")["pending"]
    assert qanom("run -o pending --no-report")["pending_jobs"] == 1
    assert qanom("info pending")["pending"] == [job]
    counts = shlex.quote(str(FROZEN / "pending-counts.json"))
    qanom(f"import {counts} -o pending --bit-order little")
    assert qanom("run -o pending --no-report")["shots"] == job["shots"]
    assert_scores("pending/scores.csv", "pending")


def test_circuits_in_a_state_detector_find_their_shots():
    def circuit(angle, fault=0.0):
        a, b, c = cirq.LineQubit.range(3)
        return cirq.Circuit(cirq.ry(angle)(a), cirq.CNOT(a, b), cirq.rx(0.4 + fault)(c))

    thaw("circuits")
    before, expected = stored_shots("circuits"), pd.read_csv(FROZEN / "circuits.csv")
    train, new = list(map(circuit, np.linspace(1.0, 1.4, 20))), [circuit(1.21), circuit(1.21, 1.2)]
    detector = StateDetector(108, "noisy", store="circuits").fit(train)
    np.testing.assert_allclose(detector.score_samples(new), expected["score"], atol=1e-4)
    np.testing.assert_allclose(detector.stderr(new), expected["stderr"], atol=1e-4)
    np.testing.assert_allclose(detector.p_values(new), expected["p_value"])
    assert detector.predict(new).tolist() == expected["predict"].tolist()
    assert detector.reasons(new) == expected["reason"].tolist()
    assert stored_shots("circuits") == before

    more = StateDetector(216, "noisy", store="circuits")
    without_store = StateDetector(216, "noisy").plan(train).shots
    assert more.plan(train).shots <= without_store - 20 * 108
    assert more.measure(train).n_shots.tolist() == [216] * 20


@pytest.mark.parametrize("name", ["shadows", "settings"])
def test_imported_shots_give_their_scores(name):
    thaw(name)
    assert qanom(f"info {name} --verify")["verified"]
    qanom(f"analyze {name} --train-rows 0:20 --no-report")
    assert_scores(f"{name}/scores.csv", name)
    ours, expected = pd.read_csv(f"{name}/scores.csv"), pd.read_csv(FROZEN / f"{name}.csv")
    pd.testing.assert_frame_equal(ours[expected.columns], expected, atol=1e-4)


@pytest.mark.parametrize("name", ["shadows", "settings"])
def test_packed_shots_join_the_older_ones_and_keep_older_readers_out(name):
    thaw(name)
    stored = open_run(name).measurements
    qanom(f"export {name} --what shadows -o all.npz")
    np.savez("two.npz", **{k: v[:2] if len(v) == 24 else v for k, v in np.load("all.npz").items()})
    assert qanom(f"info {name}")["format_version"] == 1
    assert qanom(f"import two.npz -o {name}")["points"] == 26
    assert qanom(f"info {name}")["format_version"] == 2
    assert (open_run(name).measurements.keys() == stored.keys()[[*range(24), 0, 1]]).all()


def test_imported_shots_give_their_overlaps():
    thaw("settings")
    qanom("export settings -o overlaps.csv")
    ours, expected = (
        pd.read_csv(path, index_col=["row", "column"])
        for path in ("overlaps.csv", FROZEN / "settings-overlaps.csv")
    )
    pd.testing.assert_frame_equal(ours.loc[expected.index], expected)

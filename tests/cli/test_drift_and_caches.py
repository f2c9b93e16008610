"""A drifting device, fresh shots and damaged caches, through the command."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qanom.backends.noisy import NoisyBackend
from tests.noise.test_drift_routes import MOST_FLAGGED, NEW, TRAIN, Cut

RUN = "run train.csv --backend noisy --training clean --no-report -o run"


def write_tables(train, new):
    for name, rows in {"train": train, "new": new}.items():
        pd.DataFrame(rows, columns=list("abc")).to_csv(f"{name}.csv", index=False)


@pytest.fixture
def tables(qanom):
    write_tables(TRAIN, NEW)


@pytest.mark.parametrize("share", [0.3, 0.5, 0.8])
def test_a_run_that_is_resumed_after_a_tilt_keeps_its_rate(qanom, monkeypatch, share):
    # The bound is over draws of the rows, so each case has its own.
    write_tables(*np.random.default_rng(int(10 * share)).normal(size=(2, *NEW.shape)))
    line, run = f"{RUN} --test new.csv --batch-size 200", NoisyBackend.run
    jobs = iter(
        range(int(share * qanom(line.replace("run", "plan", 1).replace("--no-report", ""))["jobs"]))
    )

    def until_cut(backend, job):
        if next(jobs, None) is None:
            raise Cut
        return run(backend, job)

    with monkeypatch.context() as patch, pytest.raises(Cut):
        patch.setattr(NoisyBackend, "run", until_cut)
        qanom(line)
    done = qanom(f"{line} --drift-tilt 0.4")
    assert 0 < done["new_circuits"] < done["circuits"]
    assert done["flagged"] <= MOST_FLAGGED * len(NEW)


def test_new_rows_for_a_finished_run_are_refused_after_a_tilt(qanom, tables):
    qanom(RUN)
    refused = qanom.invoke("score run new.csv -o new-scores.csv --drift-tilt 0.4")
    assert refused.exit_code and "has drifted" in refused.stderr
    assert not Path("new-scores.csv").exists()


@pytest.mark.parametrize("anew", ["--fresh", "--since"])
def test_a_seeded_simulator_draws_other_shots_when_asked(qanom, tables, anew):
    def scores(flags=""):
        done = qanom(f"score run new.csv -o scores.csv {flags}")
        return done["new_shots"], pd.read_csv("scores.csv")["score"]

    qanom(RUN.replace("noisy", "statevector"))
    paid, first = scores()
    now = pd.Timestamp.now("UTC").isoformat()
    paid_again, second = scores(anew if anew == "--fresh" else f"--since {now}")
    assert paid_again == paid > 0 and (first != second).mean() > 0.9
    assert np.corrcoef(first, second)[0, 1] > 0.8


def test_damaged_caches_are_made_again_and_change_no_score(qanom, tables, tmp_path):
    caches = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def scores(folder):
        words = f"-m qanom run train.csv --no-report -o {folder}".split()
        done = subprocess.run(
            [sys.executable, *words], env=os.environ | caches, capture_output=True
        )
        assert done.returncode == 0 and b"Traceback" not in done.stderr
        return Path(folder, "scores.csv").read_text()

    before = scores("first")
    files = [path for path in Path("cache").rglob("*") if path.is_file()]
    assert any(path.suffix != ".nbc" and b"0.7071" in path.read_bytes() for path in files)
    for path in files:
        data = path.read_bytes()
        is_numbas = path.suffix in (".nbi", ".nbc")
        path.write_bytes(
            data[: len(data) // 2] if is_numbas else data.replace(b"0.7071", b"0.6071")
        )
    assert scores("second") == before

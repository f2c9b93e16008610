import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray

from qanom.app.settings import parts
from qanom.app.studies.grid import read_study
from qanom.core.plugins import lookup
from qanom.detectors import NystromOneClassSVM
from tests.cli.test_report import Page
from tests.cli.test_run import scores
from tests.conftest import ROOT

STUDY = """
title = "<i>Plant</i>"
seeds = 3

[data]
table = "plant.csv"
label = "bad"

[models]
mitigated = { detector = "ocsvm", protocol = "randomized", settings = 9, shots = 50 }
raw = { detector = "ocsvm", protocol = "randomized", settings = 9, shots = 50, mitigation = "none" }

[[grid]]
qubits = [2, 3]
"""


@pytest.fixture
def study(qanom):
    Path("study.toml").write_text(STUDY)
    return qanom


def all_scores(folder):
    table = pd.read_csv(f"{folder}/results.csv").dropna(subset="scores")
    return {name: (Path(folder) / name).read_bytes() for name in table["scores"]}


def test_cells_share_their_shots_and_equal_single_runs(study):
    result = study("study study.toml -o out")
    assert (result["cells"], result["new_shots"]) == (12, result["shots"] // 2)
    single = study(
        "run plant.csv --label bad --detector ocsvm --protocol randomized --settings 9 --shots 50 "
        "--mitigation none --qubits 2 --seed 1 --no-report -o run"
    )
    table = pd.read_csv("out/results.csv").set_index(["model", "qubits", "seed"])
    cell = table.loc["raw", 2, 1]
    assert scores(Path("out", cell["scores"]).parent)["score"].equals(scores()["score"])
    dataset = xarray.load_dataset("out/results.nc").squeeze()
    assert dataset["f1"].sel(model="raw", qubits=2, seed=1) == single["f1"]
    assert dataset["average_precision"].sel(model="Isolation forest").notnull().all()
    page = Page("out/report.html")
    assert "<i>Plant</i>" in page.text
    assert f"{dataset['f1'].sel(model='raw', qubits=3).mean():.3f} ±" in page.text
    assert study(f"analyze out/{Path(cell['scores']).parents[2]} --no-report")["new_circuits"] == 0


def test_a_failed_cell_is_listed_and_the_rest_resumes(study):
    Path("study.toml").write_text(STUDY.replace("[2, 3]", "[2, 9]"))
    failed = study.invoke("study study.toml --seeds 1 -o out")
    assert failed.exit_code == 1
    assert "2 of 4 cells failed" in failed.stderr
    assert "9 qubits are more than" in Page("out/report.html").text
    kept = all_scores("out")
    result = study("study study.toml --seeds 2 --max-qubits 2 -o out")
    assert (len(kept), result["cells"], result["new_shots"]) == (2, 4, 126 * 450)
    assert kept.items() < all_scores("out").items()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("qubits =", "qbits =", "Did you mean 'qubits'"),
        ("qubits = [2, 3]", 'models = ["nope"]', "[models.nope]"),
        ("qubits = [2, 3]", "shots = [2, 3]", "fixes shots"),
        ("seeds = 3", "seeds = 200000", "a study takes"),
        ("seeds = 3", 'reference = "best"', "reference must be one of mitigated"),
        ("plant.csv", "absent.csv", "absent.csv"),
        ('"none"', '"magic"', "no mitigation"),
    ],
)
def test_a_bad_spec_is_refused_before_anything_runs(study, old, new, message):
    Path("study.toml").write_text(STUDY.replace(old, new))
    assert message in study.refuses("study study.toml -o out")
    assert not Path("out").exists()


def test_a_folder_that_is_no_study_is_left_alone(study):
    assert "not a study" in study.refuses("study study.toml -o .")


@pytest.mark.parametrize("name", ["paper-study", "paper-study-quick", "noise-study", "lhc-study"])
def test_the_shipped_studies_are_valid(name):
    assert len(read_study(ROOT / "protocols" / f"{name}.toml", n_seeds=1).cells) >= 5


def test_differences_are_paired_and_reach_the_table_and_the_page(study):
    Path("study.toml").write_text('reference = "raw"\n' + STUDY.replace("mitigated", '"a_b & c"'))
    study("study study.toml -o out")
    cells = pd.read_csv("out/results.csv").groupby(["model", "qubits"])["roc_auc"].mean()
    found = pd.read_csv("out/differences.csv").set_index(["name", "against", "metric"])
    for against, other in (
        ("raw, qubits 3", cells["raw", 3]),
        ("a_b & c, qubits 2", cells["a_b & c", 2]),
        ("Isolation forest", cells["Isolation forest", 3]),
    ):
        gap = found.loc["a_b & c, qubits 3", against, "roc_auc"]
        assert gap["value"] == pytest.approx(cells["a_b & c", 3] - other)
        assert gap["low"] < gap["value"] < gap["high"]
    table = Path("out/table.tex").read_text()
    assert r"a\_b \& c, qubits 3 & $" in table and "Against: raw" in table
    assert "± 0.000<" not in Path("out/report.html").read_text()
    assert Path("out/roc.pdf").read_bytes().startswith(b"%PDF")


MAPS = """
import numpy as np
from qanom import IQPFeatureMap, TrainableFeatureMap

class Bent(IQPFeatureMap):
    def __init__(self, bend=1.0, scale=1.0):
        super().__init__(1, scale)
        self.bend = bend

    def parameters(self, angles):
        return super().parameters(np.tanh(self.bend * angles))

trained = TrainableFeatureMap(weights=WEIGHTS, layers=1, scale=0.5, n_steps=0)
"""


def test_own_and_trained_maps_and_their_options_are_axes(study, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("specs").mkdir()
    Path("specs/study.toml").write_text(
        STUDY.split("[models]")[0].replace("seeds = 3", "")
        + """[[grid]]
        detector = "ocsvm"
        protocol = "exact"
        qubits = 2
        feature_map = ["study_maps:Bent", "study_maps:trained", "trainable"]
        bend = [0.5, 3]"""
    )

    def run(weights):
        sys.modules.pop("study_maps", None)
        Path("specs/study_maps.py").write_text(MAPS.replace("WEIGHTS", weights))
        assert study("study specs/study.toml -o out")["cells"] == 4
        return pd.read_csv("out/results.csv").dropna(subset="scores").set_index("feature_map")

    first, second = run("[1, 1, 1]"), run("[3, 0.1, 1]")
    assert len(set(all_scores("out").values())) == 4
    changed = first["scores"] != second["scores"]
    assert list(changed[changed].index) == ["study_maps:trained"]


def test_a_new_setting_renames_no_folder_and_a_new_default_is_noticed(study, monkeypatch):
    Path("study.toml").write_text(STUDY.split("[models]")[0] + '[analysis]\ndetector = "nystrom"')
    line = "study study.toml --seeds 1 -o out"
    study(line)
    before, original = all_scores("out"), NystromOneClassSVM.__init__

    class Later(NystromOneClassSVM):
        def __init__(self, kernel=None, nu=0.1, n_landmarks=100, landmark_rule="uniform", fresh=1):
            original(self, kernel, nu, n_landmarks=n_landmarks, landmark_rule=landmark_rule)
            self.fresh = fresh

    monkeypatch.setattr(
        parts, "lookup", lambda base, name: Later if name == "nystrom" else lookup(base, name)
    )
    assert study(line)["new_circuits"] == 0 and all_scores("out") == before
    monkeypatch.setattr(Later.__init__, "__defaults__", (None, 0.6, 100, "uniform", 1))
    study(line)
    assert all_scores("out").keys() == before.keys() and all_scores("out") != before


@pytest.fixture
def cluster(tmp_path):
    """A scheduler on loopback, and two worker processes that each stand in an empty folder."""
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 0}
    with distributed.LocalCluster(**options) as local, distributed.Client(local) as client:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", local.scheduler_address]
        command += ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--host", "127.0.0.1"]
        workers = []
        for name in "ab":
            (tmp_path / name).mkdir()
            environment = os.environ | {"TMPDIR": str(tmp_path / name), "OMP_NUM_THREADS": "1"}
            workers.append(subprocess.Popen(command, cwd=tmp_path / name, env=environment))
        try:
            client.wait_for_workers(2, timeout=120)
            yield local.scheduler_address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_workers_give_the_serial_scores_even_if_one_is_killed(study, cluster, tmp_path):
    address, workers = cluster
    study("study study.toml -o serial")

    def kill_one_at_work():
        while workers[0].poll() is None:
            if any(any(task.iterdir()) for task in (tmp_path / "a").glob("qanom-*")):
                workers[0].kill()
            time.sleep(0.002)

    threading.Thread(target=kill_one_at_work, daemon=True).start()
    study(f"study study.toml --scheduler {address} -o spread")
    assert workers[0].poll() == -signal.SIGKILL
    assert all_scores("spread") == all_scores("serial")
    assert all(study(f"info {run} --verify")["complete"] for run in Path("spread/runs").iterdir())

    line = "run plant.csv --components 2 --batch-size 90 --no-report"
    study(f"{line} -o one")
    study(f"{line} --scheduler {address} -o two")
    assert scores("one").equals(scores("two"))


def test_columns_go_to_the_symbols_of_their_names_as_in_a_run(qanom, monkeypatch):
    Path("unlike_turns.py").write_text(
        "import cirq, sympy\n"
        "a, b = sympy.symbols('a b')\n"
        "turns = cirq.Circuit(cirq.ry(a)(cirq.q(0)), cirq.ry(b / 4)(cirq.q(1)))\n"
    )
    monkeypatch.syspath_prepend(".")
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 2)) / 2, columns=["b", "a"])
    frame.assign(bad=(frame.index % 15 == 0) * 1).to_csv("rows.csv", index=False)
    spec = '[data]\ntable = "rows.csv"\nlabel = "bad"\n'
    Path("spec.toml").write_text(spec + '[acquisition]\nfeature_map = "unlike_turns:turns"\n')
    qanom("study spec.toml -o out")
    assert qanom("run --spec spec.toml --no-report -o run")["columns"] == ["a", "b"]
    (name,) = all_scores("out")
    assert np.allclose(pd.read_csv(f"out/{name}")["score"], scores()["score"])

"""What an exported run tells of rows that were scored later, and which settings it opens with."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qanom import IQPFeatureMap, QuantumKernel, StateDetector, make_detector, open_run
from qanom.lab.ledger import StoredLedger
from qanom.store.base import SHELVES
from tests.cli.conftest import plant_table
from tests.cli.test_jobs import QUEUE
from tests.cli.test_run import scores
from tests.store.test_frozen_runs import assert_scores, thaw

SMALL = "--qubits 2 --shots 40"
LEDGER = ("sent-", "ended-", "receipt-")
RUN = "run plant.csv --label bad --no-report -o run"


class Bent(IQPFeatureMap):
    def parameters(self, angles):
        return super().parameters(np.tanh(angles))


@pytest.fixture
def private(qanom):
    rows = pd.DataFrame(np.random.default_rng(5).normal([0, 50, 3], [1, 5, 0.2], (7, 3)))
    rows.columns = ["flow", "heat", "load"]
    rows.to_csv("private.csv", index=False)
    return rows


def documents(path, but=()):
    """All that a run holds, in a form that can be compared."""
    store = open_run(path).store
    names = [name for shelf in SHELVES for name in store.names(shelf)]
    found = {name: store.get(name) for name in names if not name.split("/")[1].startswith(but)}
    return {
        name: (json.dumps(d.description), {k: a.tobytes() for k, (_, a) in d.variables.items()})
        for name, d in found.items()
    }


def points(path):
    store = open_run(path).store
    jobs = map(store.get, store.names("segments") + store.names("pending"))
    return {key for job in jobs if "point_key" in job for key in job["point_key"].tolist()}


def assert_whole(qanom, archive):
    assert qanom(f"info {archive} --verify")["complete"]
    qanom(f"analyze {archive} -o again --no-report")
    columns = ["row", "score", "anomaly"]
    assert scores("again")[columns].equals(scores()[columns])


@pytest.mark.parametrize(
    "options",
    [
        f"{SMALL} --components 2",
        f"{SMALL} --detector ocsvm --protocol inversion",
        f"{SMALL} --detector nystrom --landmarks 6 --landmark-rule kmeans --protocol swap",
        f"{SMALL} --components 1 --backend noisy --noise-factors 1,3",
        f"{SMALL} --detector bagging --components 2 --backend noisy --train-size 60",
        f"{SMALL} --components 1 --backend noisy --feature-map trainable --n-steps 2",
        "--qubits 2 --detector ocsvm --protocol exact --feature-map tests.cli.test_sharing:Bent",
    ],
)
def test_an_archive_is_the_same_whatever_was_scored(qanom, private, options):
    own_map = options[options.find("--feature-map tests") :] if "tests" in options else ""
    held = qanom(f"{RUN} {options}")
    qanom("export run --what run --with-scored -o before.h5")
    for flags in ("", "--fresh"):
        qanom(f"score run private.csv -o new.csv --drift warn {own_map} {flags}")
    assert qanom("export run --what run -o after.h5")["shots"] == held["shots"]
    assert documents("after.h5") == documents("before.h5")
    assert_whole(qanom, "after.h5")

    qanom("export run --what run --with-scored -o all.h5")
    assert documents("all.h5", but="data-") == documents("run", but="data-")
    assert documents("all.h5") != documents("before.h5")
    qanom("export all.h5 --what run -o passed-on.h5")
    assert documents("passed-on.h5", but="data-") == documents("before.h5", but="data-")


def test_rows_and_fits_from_python_stay_at_home(qanom, private):
    qanom(f"{RUN} {SMALL} --components 2")
    qanom("export run --what run -o before.h5")
    options = {"store": "run", "qubits": 2, "shots": 40, "components": 2}
    make_detector(**options).fit(open_run("run").split.train.features).predict(private.to_numpy())
    make_detector(**options).fit(np.random.default_rng(1).normal(size=(50, 3)))
    QuantumKernel(protocol="inversion", store="run")(private.to_numpy() / 50)
    qanom("export run --what run -o after.h5")
    assert documents("after.h5", but="gates-") == documents("before.h5", but="gates-")


@pytest.mark.parametrize("options", ["--components 2", "--components 1 --protocol inversion"])
def test_a_job_with_rows_of_both_kinds_keeps_only_the_runs(qanom, private, options):
    line = f"{RUN} {SMALL} {options} --references 20 --backend noisy"
    qanom(line)
    pd.concat([private, plant_table()[list(private)]]).to_csv("both.csv", index=False)
    qanom("score run both.csv -o new.csv --drift warn")
    qanom("run -o run --no-report")
    shutil.copytree("run", "secret")
    qanom("export run --what run -o shared.h5")

    shutil.rmtree("run")
    qanom(line)
    before = points("run")
    qanom("score run private.csv -o new.csv --drift ignore")
    secret = points("run") - before
    assert len(secret) >= len(private) and secret <= points("secret")
    assert points("shared.h5") - before
    content = Path("shared.h5").read_bytes()
    assert not any(np.uint64(key).tobytes() in content for key in secret)
    assert_whole(qanom, "shared.h5")
    store = open_run("shared.h5").store
    total = sum(store.get(name)["shots"].sum() for name in store.names("segments"))
    assert total == open_run("shared.h5").shots["shots"].sum() < qanom("info secret")["shots"]


def test_jobs_under_way_stay_at_home_and_in_the_ledger(qanom, private):
    Path("cloud").mkdir()
    Path("cloud/open").touch()
    qanom(f"{RUN} {SMALL} --components 2 {QUEUE}")
    qanom("export run --what run -o before.h5")
    private[:3].to_csv("first.csv", index=False)
    qanom(f"score run first.csv -o new.csv {QUEUE}")
    Path("cloud/open").unlink()
    assert qanom(f"score run private.csv -o new.csv {QUEUE} --no-wait")["pending_jobs"] == 1
    qanom("export run --what run -o after.h5")
    assert documents("after.h5", but=LEDGER) == documents("before.h5", but=LEDGER)
    spent = [StoredLedger(open_run(run).store).spent() for run in ("before.h5", "after.h5", "run")]
    assert spent[0].shots < spent[1].shots and spent[1] == spent[2]
    qanom("import after.h5 -o copy")
    assert qanom(f"run -o copy --no-report {QUEUE}")["new_circuits"] == 0


def test_the_runs_own_job_under_way_travels(qanom):
    line = f"{SMALL} --components 2 {QUEUE} --no-wait"
    n_jobs = qanom(f"{RUN} {line}")["pending_jobs"]
    qanom("export run --what run -o waiting.h5")
    qanom("import waiting.h5 -o copy")
    Path("cloud/open").touch()
    assert qanom(f"run -o copy --no-report {line}")["pending_jobs"] == 0
    assert len(list(Path("cloud").glob("*.job"))) == n_jobs > 0


def test_counts_that_were_brought_for_later_rows_stay_at_home(qanom, private):
    def bring_counts():
        index = pd.read_csv("run/outbox/circuits.csv")
        counts = {name: {"00": 10 + n % 7, "01": 20} for n, name in enumerate(index["circuit"])}
        Path("counts.json").write_text(json.dumps(counts))
        qanom("import counts.json -o run --bit-order big")

    qanom(f"{RUN} {SMALL} --components 1 --train-size 40 --test-size 10 --backend manual")
    bring_counts()
    qanom("run -o run --no-report")
    qanom("export run --what run -o before.h5")
    qanom("score run private.csv -o new.csv")
    bring_counts()
    qanom("export run --what run -o after.h5")
    assert documents("after.h5", but=LEDGER) == documents("before.h5", but=LEDGER)


def test_an_earlier_releases_run_loses_its_later_batch(qanom):
    thaw("drift")
    qanom("export drift --what run -o shared.h5")
    store = open_run("shared.h5").store
    assert len(store.names("segments")) == len(store.names("records", "readout-")) == 1
    assert not store.names("records", "references-") + store.names("records", "drift-")
    assert qanom("info shared.h5 --verify")["complete"]
    qanom("analyze shared.h5 -o again --no-report")
    assert_scores("again/scores.csv", "drift")


def test_an_archive_opens_with_the_latest_analysis(qanom, finished):
    finished("--detector ocsvm --protocol randomized --qubits 2 --settings 9 --shots 40")
    first = scores()
    qanom("analyze run --no-report --detector linear --false-alarm-rate 0.2 --shots 20")
    assert not scores()["score"].equals(first["score"])
    qanom("export run --what run -o whole.h5")
    assert_whole(qanom, "whole.h5")
    assert qanom("info whole.h5")["detector"] == "linear"
    qanom("import whole.h5 -o copy")
    assert qanom("info copy")["complete"]
    assert qanom("run -o copy --no-report")["new_circuits"] == 0
    assert scores("copy")["score"].equals(scores()["score"])
    qanom("analyze whole.h5 -o first --no-report --detector ocsvm --shots 40")
    assert scores("first")["score"].equals(first["score"])


def test_an_archive_keeps_a_top_up_that_was_cut_short(qanom):
    Path("cloud").mkdir()
    Path("cloud/open").touch()
    qanom(f"{RUN} {SMALL} --components 2 {QUEUE}")
    Path("cloud/open").unlink()
    n_jobs = qanom(f"run -o run --shots 80 {QUEUE} --no-wait")["pending_jobs"]
    flagged = qanom("analyze run --no-report --false-alarm-rate 0.5")["flagged"]
    qanom("export run --what run -o whole.h5")
    assert qanom("analyze whole.h5 -o again --no-report")["flagged"] == flagged
    held = qanom("info whole.h5")
    assert (held["shots_a_circuit"], held["complete"], held["pending_jobs"]) == (80, False, n_jobs)


def test_imported_shots_open_with_their_latest_analysis_and_without_later_ones(qanom):
    rng = np.random.default_rng(0)
    for name, count in (("first", 30), ("later", 4), ("more", 3)):
        bits, bases = (rng.integers(n, size=(count, 40, 3)) for n in (2, 3))
        np.savez(f"{name}.npz", bits=bits, bases=bases)
    qanom("import first.npz -o run")
    qanom("analyze run --train-rows 0:10 --no-report")
    qanom("analyze run --train-rows 0:22 --locality 2 --no-report")
    qanom("export run --what run -o before.h5")
    qanom("score run later.npz -o new.csv")
    StateDetector(27, store="run").fit(np.eye(8)[:6] + 0j)
    qanom("export run --what run -o after.h5")
    assert documents("after.h5", but="gates-") == documents("before.h5")
    qanom("analyze after.h5 -o again --no-report")
    assert scores("again").equals(scores())
    qanom("import before.h5 -o copy")
    qanom("import more.npz -o copy")
    assert qanom("analyze copy --no-report")["training_rows"] == 22

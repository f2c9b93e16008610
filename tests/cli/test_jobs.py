"""Commands that leave jobs in a queue, or hand them to a person."""

import datetime
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qanom import QanomError, load, open_run
from tests.cli.conftest import plant_table

QUEUE = "--backend tests.acquisition.queue:OnDisk --max-shots 1e6"
RUN = "run plant.csv --label bad --no-report -o run"


def sent():
    return len(list(Path("cloud").glob("*.job")))


def test_no_wait_submits_and_the_same_command_collects(qanom):
    line = f"{RUN} {QUEUE} --per-job 400 --no-wait"
    plan = qanom(f"plan plant.csv --label bad {QUEUE} --per-job 400")
    assert (plan["rounds"], plan["jobs"], sent()) == (1, 4, 0)
    for _ in range(2):
        assert qanom(line)["pending_jobs"] == sent() == 4
    info = qanom("info run")
    assert (
        info["pending_jobs"] == 4 and not info["complete"] and not Path("run/scores.csv").exists()
    )
    assert sum(job["shots"] for job in info["pending"]) == info["shots_sent"] == plan["shots"]
    assert qanom(f"plan -o run {QUEUE}")["shots_to_send"] == 0
    missing = qanom.refuses("analyze run")
    assert f"{plan['circuits']:,} circuits" in missing

    assert qanom("export run --what circuits --limit 3 -o unmeasured")["circuits"] == 3
    Path("cloud/open").touch()
    done = qanom(line)
    assert (done["pending_jobs"], done["circuits"], done["shots"]) == (
        0,
        plan["circuits"],
        plan["shots"],
    )
    assert sent() == 4 and qanom("info run")["complete"]


def scoring_through_a_queue(qanom):
    Path("cloud").mkdir()
    Path("cloud/open").touch()
    qanom(f"{RUN} {QUEUE}")
    plant_table()[:3].assign(flow=0.1).to_csv("later.csv", index=False)
    return f"score run later.csv -o new.csv {QUEUE}"


def check_fresh_shots_are_sent_once_and_then_used(qanom, line, first):
    Path("cloud/open").unlink()
    before = sent()
    for _ in range(2):
        assert qanom(f"{line} --fresh --no-wait")["pending_jobs"] == 1
    Path("cloud/open").touch()
    fresh = qanom(f"{line} --fresh --no-wait")
    assert sent() == before + 1 and fresh["oldest_shots"] > first["oldest_shots"]
    assert qanom(line)["oldest_shots"] == fresh["oldest_shots"]


def test_stored_shots_show_their_age_and_fresh_ones_can_be_asked_for(qanom):
    line = scoring_through_a_queue(qanom)
    first = qanom(line)
    assert first["new_circuits"] == 36 and "--fresh" not in qanom.stderr
    again = qanom(line)
    assert again["new_circuits"] == 0 and "--fresh" in qanom.stderr
    assert again["oldest_shots"] == first["oldest_shots"]

    check_fresh_shots_are_sent_once_and_then_used(qanom, line, first)
    assert qanom(f"{line} --fresh")["new_circuits"] == 36


def test_a_request_for_fresh_shots_that_is_refused_costs_the_next_score_nothing(qanom):
    qanom(RUN)
    plant_table()[:3].assign(flow=0.1).to_csv("later.csv", index=False)
    line = "score run later.csv -o new.csv"
    for flags in ("", "--fresh"):
        assert qanom(f"{line} {flags}")["new_circuits"] == 36
        scores = Path("new.csv").read_text()
        assert "--max-shots" in qanom.refuses(f"{line} --fresh --max-shots 10")
        assert qanom(line)["new_circuits"] == 0 and Path("new.csv").read_text() == scores


def test_fresh_shots_that_were_cancelled_are_not_paid_for_unasked(qanom):
    line = scoring_through_a_queue(qanom)
    qanom(line)
    Path("cloud/open").unlink()
    assert qanom(f"{line} --fresh --no-wait")["pending_jobs"] == 1
    qanom("cancel run --force --backend tests.acquisition.queue:OnDisk")
    Path("cloud/open").touch()
    assert qanom(line)["new_circuits"] == 0
    assert qanom(f"{line} --fresh")["new_circuits"] == 36


def test_a_loaded_detector_takes_later_shots_since_a_time_and_keeps_its_own(qanom):
    qanom(RUN)
    rows = plant_table()[:3].assign(flow=0.1)
    first = load("run").score_samples(rows)
    detector = load("run", since=datetime.datetime.now())
    assert detector.kernel_.usage.new.circuits == 0
    assert (detector.score_samples(rows) != first).all()
    assert detector.kernel_.usage.new.circuits == 36
    with pytest.raises(QanomError, match="since="):
        load("run", fresh=True)


def outbox():
    return pd.read_csv("run/outbox/circuits.csv")


def test_counts_from_qiskit_in_two_shuffled_parts_score_like_a_direct_run(qanom):
    qasm2, aer = pytest.importorskip("qiskit.qasm2"), pytest.importorskip("qiskit_aer")
    options = "--components 2 --shots 2000"
    assert qanom(f"{RUN} --backend manual {options}")["pending_jobs"] == 1
    index = outbox().sample(frac=1, random_state=0)
    circuits = [qasm2.load(f"run/outbox/{name}.qasm") for name in index["circuit"]]
    assert circuits[0].count_ops()["cx"] == 2 * 2 * 2  # two layers of two ZZ
    simulator = aer.AerSimulator(seed_simulator=0, max_parallel_threads=1)
    counts = list(
        zip(
            index["circuit"], simulator.run(circuits, shots=2000).result().get_counts(), strict=True
        )
    )
    for part in (counts[200:], counts[:200]):
        assert qanom(f"{RUN} --backend manual {options}")["pending_jobs"] == 1
        Path("counts.json").write_text(json.dumps(dict(part)))
        assert qanom("import counts.json -o run --bit-order little")["circuits_awaited"] == len(
            outbox()
        )
    qanom(f"{RUN} --backend manual {options}")
    qanom(f"{RUN.removesuffix('run')}direct {options}")
    ours, direct = pd.read_csv("run/scores.csv"), pd.read_csv("direct/scores.csv")
    # The references' shots add as much noise as the scored row's, which `stderr` has.
    errors = np.sqrt(2) * np.hypot(ours["stderr"], direct["stderr"])
    assert (abs(ours["score"] - direct["score"]) < 5 * errors).all()
    assert ours["score"].std() > 3 * errors.median()
    # A wrong bit order or sign would leave distances as they are, so the shots are compared too.
    ones = [
        np.unpackbits(open_run(run).shots["outcomes"].values[..., None], axis=-1).mean(2)
        for run in ("run", "direct")
    ]
    assert abs(ones[0] - ones[1]).max() < 5 * np.sqrt(2 * 0.25 / 2000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"B": {"000": 5}, "other": {"000": 5}}', "'other' is not in outbox"),
        ('{"B": {"0000": 5}}', "measures 3 bits"),
        ('{"B": {"00": 5}}', "measures 3 bits"),
        ('{"B": {"0x8": 5}}', "measures 3 bits"),
        ('{"B": {"000": 5}, "B": {"000": 5}}', "given twice"),
        ('{"B": {"000": 5}, "A": {"000": 5}}', "has its counts already"),
        ('{"B": {"000": 5, "0x0": 1}}', "twice"),
        ('{"B": {"000": 0.5}}', "not a count"),
        ('{"B": {"000": -1}}', "not a count"),
        ('{"B": {}}', "no shots"),
        ('[{"000": 5}]', "must hold"),
        ("{", "not JSON"),
    ],
)
def test_wrong_counts_are_refused_and_nothing_is_lost(qanom, contents, text, message):
    qanom(f"{RUN} --backend manual --components 1 --train-size 5 --test-size 2")
    first, second = outbox()["circuit"][:2]
    Path("counts.json").write_text(json.dumps({first: {"101": 250}}))
    qanom("import counts.json -o run --bit-order big")
    before = contents()
    Path("counts.json").write_text(text.replace("A", first).replace("B", second))
    assert message in qanom.refuses("import counts.json -o run --bit-order big")
    assert contents() == before


@pytest.mark.parametrize(("first", "then"), [("little", "big"), ("big", "little")])
def test_a_run_takes_its_counts_in_one_bit_order(qanom, contents, first, then):
    qanom(f"{RUN} --backend manual --components 1 --train-size 5 --test-size 2")
    for number, name in enumerate(outbox()["circuit"][:2]):
        Path(f"{number}.json").write_text(json.dumps({name: {"100": 250}}))
    qanom(f"import 0.json -o run --bit-order {first}")
    before = contents()
    assert f"--bit-order {first}" in qanom.refuses(f"import 1.json -o run --bit-order {then}")
    assert contents() == before
    qanom(f"import 1.json -o run --bit-order {first}")


def test_an_svm_writes_its_second_round_once_the_first_is_back(qanom):
    line, rounds = f"{RUN} --backend manual --detector ocsvm --train-size 9 --test-size 2", 0
    rng = np.random.default_rng(0)
    while qanom(line)["pending_jobs"]:
        names, rounds = outbox()["circuit"], rounds + 1
        assert sorted(file.stem for file in Path("run/outbox").glob("*.qasm")) == sorted(names)
        counts = {name: {"000": int(rng.integers(500, 999)), "001": 100} for name in names}
        Path("counts.json").write_text(json.dumps(counts))
        qanom("import counts.json -o run --bit-order big")
    assert rounds == 2 and len(pd.read_csv("run/scores.csv")) == 2


def test_a_finished_run_of_two_rounds_has_nothing_left_to_send(qanom, finished):
    done = finished()
    assert (qanom("plan -o run")["shots_to_send"], done["new_shots"] > 0) == (0, True)

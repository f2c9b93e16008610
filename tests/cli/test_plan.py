from pathlib import Path

import numpy as np
import pytest

from qanom import open_run
from qanom.app.settings.parts import build_detector

JOB = "plant.csv --label bad"


@pytest.mark.parametrize(
    "options",
    [
        "--components 3",
        "--detector linear --settings 9",
        "--detector nystrom --landmarks 10",
        "--detector ocsvm --all-pairs --protocol swap",
        "--detector ocsvm --all-pairs --backend noisy --shots 10 --train-size 20",
    ],
)
def test_the_plan_is_what_the_run_costs(qanom, options):
    plan = qanom(f"plan {JOB} {options} -o run")
    assert not Path("run").exists()
    result = qanom(f"run {JOB} {options} --no-report -o run")
    assert (plan["circuits"], plan["shots"]) == (result["circuits"], result["shots"])
    stored = sum(path.stat().st_size for path in Path("run/segments").iterdir())
    assert 0 <= stored - plan["bytes"] < 60_000 * qanom("info run")["segments"]


def test_support_vectors_put_the_cost_between_two_bounds(qanom, finished):
    plan = qanom(f"plan {JOB} --detector ocsvm --shots 200")
    assert plan["shots"] <= finished()["shots"] < plan["shots_at_most"]


def test_a_device_plan_has_gates_fidelity_time_and_the_other_protocols(qanom):
    plan = qanom(f"plan {JOB} --backend rainbow --shot-rate 1000 --circuit-seconds 0.5")
    assert plan["device_seconds"] == pytest.approx(plan["shots"] / 1000 + plan["circuits"] / 2)
    assert len(plan["placement"]) == 3
    others = {row["protocol"]: row for row in plan["other_protocols"]}
    assert list(others) == ["inversion", "randomized", "swap"]
    assert plan["two_qubit_gates"] < others["inversion"]["two_qubit_gates"]
    assert 1 > plan["predicted_fidelity"] > others["swap"]["predicted_fidelity"] > 0


def test_a_budget_is_spent_but_not_exceeded(qanom):
    plan = qanom(f"plan {JOB} --detector linear --budget 1e6")
    assert 0.9e6 < plan["shots"] <= 1e6
    assert plan["settings"] == 27  # the whole orthogonal array of three qubits
    assert "at least" in qanom.refuses(f"plan {JOB} --budget 10")


def test_a_target_error_is_met(qanom):
    plan = qanom(f"plan {JOB} --detector ocsvm --target-error 0.02")
    qanom(f"run {JOB} --detector ocsvm {plan['run_with']} --no-report -o run")
    run = open_run("run")
    detector = build_detector(run.spec, None, run.store).fit(run.split.train.features)
    angles = detector.angles(run.split.train.features[detector.training_rows_])
    measured = detector.kernel_(angles)
    exact = detector.kernel_.set_params(protocol="exact")(angles)
    # The pilot's 66 pairs and 8 repeats give its error to within about a tenth.
    assert 0.012 < ((measured - exact) ** 2).mean() ** 0.5 < 0.024


def test_the_priced_plan_is_what_a_rehearsal_on_lanes_bills(qanom):
    device = f"{JOB} --backend willow_pink --lanes 3 --components 1 --price-per-job 2"
    priced = f"{device} --price-per-shot 0.001 --price-per-second 3 --shot-rate 1000"
    plan = qanom(f"plan {priced}")
    assert plan["device_shots"] < plan["shots"]
    assert plan["cost"] == pytest.approx(2 * plan["jobs"] + 0.004 * plan["device_shots"])
    assert "Raise --max-cost" in qanom.refuses(f"run {priced} --max-cost {plan['cost'] - 1} -o run")
    result = qanom(f"run {priced} --max-cost {plan['cost']} -o run")
    assert (result["device_jobs"], result["cost"]) == (plan["jobs"], plan["cost"])
    assert (result["shots"], result["device_shots"]) == (plan["shots"], plan["device_shots"])
    assert qanom("plan -o run")["cost_to_send"] == 0


def test_the_papers_job_takes_a_minute_of_ibms_time(qanom):
    pytest.importorskip("qiskit_ibm_runtime")
    table = np.random.default_rng(0).normal(size=(625, 28))
    np.savetxt(
        "wide.csv", table, delimiter=",", header=",".join(map("v{}".format, range(28))), comments=""
    )
    plan = qanom("plan wide.csv --train-size 500 --backend ibm:fake_fez --lanes auto")
    assert plan["circuits"] > 625 * 12 and plan["jobs"] <= 3
    # Each job loads for 2 s, and this chip waits 250 µs between shots.
    assert plan["device_seconds"] > 2 * plan["jobs"] + 25e-5 * plan["device_shots"]
    assert plan["device_seconds"] <= 60

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from qanom.cli import main

JOB = (
    "--backend noisy --over-rotation 0.02 --protocol inversion --detector ocsvm --all-pairs "
    "--qubits 2 --train-size 12 --test-size 6 --false-alarm-rate none"
)


@pytest.fixture
def qanom(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(words):
        result = CliRunner().invoke(main, [*words.split(), "--json"], catch_exceptions=False)
        return json.loads(result.stdout) if result.exit_code == 0 else result.output

    return invoke


def test_twirls_add_circuits_and_no_job_or_shot_and_the_plan_is_what_runs(qanom):
    plain, twirled = (qanom(f"plan {JOB} --shots 16 {more}") for more in ("--twirls 0", ""))
    assert (twirled["jobs"], twirled["shots"]) == (plain["jobs"], plain["shots"])
    assert twirled["circuits"] - 2 == 16 * (plain["circuits"] - 2)
    options = f"{JOB} --shots 16 --noise-factors 1,3 --decoupling"
    planned, done = qanom(f"plan {options}"), qanom(f"run {options} -o run")
    assert (done["new_circuits"], done["new_shots"]) == (planned["circuits"], planned["shots"])
    assert "16 twirls" in Path("run/report.html").read_text()
    assert qanom("analyze run --noise-factors 1 --no-report")["shots"] == plain["shots"]
    # One shot of each circuit is left, which cannot show a loss of signal.
    untwirled = qanom("analyze run --twirls 0 --mitigation readout --no-report")
    assert untwirled["circuits"] == 2 * plain["circuits"]
    assert "qanom run -o run --no-decoupling" in qanom("analyze run --no-decoupling")


def test_a_run_without_twirls_goes_on_without_them_under_the_default(qanom):
    first = qanom(f"run {JOB} --twirls 0 -o run --no-report")
    planned = qanom("plan -o run --twirls auto")
    assert (planned["circuits"], planned["shots_to_send"]) == (first["circuits"], 0)
    again = qanom("run -o run --twirls auto --no-report")
    assert (again["new_shots"], again["threshold"]) == (0, first["threshold"])


def test_a_budget_is_allotted_as_without_twirls(qanom):
    plain, twirled = (qanom(f"plan {JOB} --budget 1e5 --twirls {n}") for n in (0, 4))
    assert twirled["shots_a_circuit"] == plain["shots_a_circuit"]

import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.cli.test_run import scores

RANDOMIZED = "--detector ocsvm --protocol randomized --settings 27 --shots 100"

WITHOUT_CIRQ = """
import sys
sys.modules.update(dict.fromkeys(["cirq", "cirq_google", "qsimcirq", "sympy"]))
from qanom.cli import main
for run in sys.argv[1:]:
    main(["analyze", run, "-o", run + "-again"], standalone_mode=False)
main(["info", run, "--verify"], standalone_mode=False)
main(["export", run, "-o", "kernel.h5"], standalone_mode=False)
"""


def test_analysis_repeats_the_scores_without_cirq(qanom):
    options = {
        "exact": "--protocol exact --components 2",
        "inversion": "--detector ocsvm --shots 50",
        "device": f"{RANDOMIZED} --backend rainbow --qubits 2",
    }
    for run, flags in options.items():
        qanom(f"run plant.csv --label bad --no-report {flags} -o {run}")
    Path("plant.csv").unlink()
    subprocess.run([sys.executable, "-c", WITHOUT_CIRQ, *options], check=True)
    for run in options:
        assert scores(run).equals(scores(f"{run}-again"))
    assert "Readout was calibrated once" in Path("device-again/report.html").read_text()


@pytest.mark.parametrize(
    "options",
    [
        "--nu 0.4",
        "--mitigation none",
        "--psd flip --shots 30",
        "--settings 9",
        "--estimator shadow",
        "--estimator projected",
        "--subset 0,2",
        "--detector linear",
        "--detector nystrom --landmarks 20",
        "--detector subsampling --components 3 --combine max",
    ],
)
def test_one_randomized_run_answers_other_questions(qanom, finished, contents, options):
    finished(RANDOMIZED)
    first, before = scores(), contents(pattern="*.h5")
    result = qanom(f"analyze run --no-report {options}")
    assert result["new_circuits"] == 0
    assert result["roc_auc"] > 0.8
    assert not scores()["score"].equals(first["score"])
    assert contents(pattern="*.h5") == before
    assert len(qanom("info run")["analyses"]) == 2


def test_the_false_alarm_rate_changes_offline(qanom, finished):
    finished()
    first = scores()
    qanom("analyze run --no-report --false-alarm-rate 0.5")
    assert scores()[["score", "p_value"]].equals(first[["score", "p_value"]])
    assert scores()["anomaly"].equals((first["p_value"] <= 0.5).astype(int))
    assert scores()["anomaly"].sum() > first["anomaly"].sum()


@pytest.mark.parametrize("options", ["--nu 0.8", "--shots 20", "--shots 300", "--detector bagging"])
def test_missing_pairs_are_counted_with_a_command_that_gets_them(qanom, finished, options):
    finished()
    count, remedy = qanom.refuses(f"analyze run {options}").splitlines()
    measured = qanom(shlex.join(shlex.split(remedy.partition(": qanom ")[2])) + " --no-report")
    assert 0 < int(count.split()[3].replace(",", "")) <= measured["new_circuits"]
    assert qanom(f"analyze run --no-report {options}")["new_circuits"] == 0


def test_an_output_folder_with_other_files_is_refused(qanom, finished):
    finished()
    Path("mine").mkdir()
    Path("mine/scores.csv").write_text("mine")
    assert "holds other files" in qanom.refuses("analyze run -o mine")
    assert "no qanom run" in qanom.refuses("analyze mine")


def test_verdicts_within_noise_are_those_near_the_threshold(qanom, finished):
    threshold = finished("--detector ocsvm --shots 20")["threshold"]
    table = scores()
    gap = (table["score"] - threshold).abs()
    assert 0 < table["uncertain"].sum() < len(table)
    near, uncertain = gap < 1.96 * table["stderr"], table["uncertain"] == 1
    # No other shots would change the verdict on a row with a far cell.
    assert near[uncertain].all() and table["anomaly"][near & ~uncertain].all()


class TestScore:
    def test_known_rows_keep_their_scores_in_any_column_order(self, qanom, finished):
        finished()
        rows = pd.read_csv("plant.csv", dtype=str).iloc[scores()["row"][::-3]]
        rows[["load", "site", "flow", "heat"]].rename(columns=str.upper).to_csv(
            "new.csv", index=False
        )
        assert qanom("score run new.csv -o out/new.csv")["new_circuits"] == 0
        new = pd.read_csv("out/new.csv", float_precision="round_trip")
        assert new["score"].tolist() == scores()["score"][::-3].tolist()
        assert new["SITE"].tolist() == rows["site"].tolist()

    def test_new_rows_meet_the_support_vectors_only_and_once(self, qanom, finished):
        finished()
        Path("new.csv").write_text("flow,heat,load\n0.1,50,3\n9,0,1\n")
        n_support = qanom("export run -o kernel.h5")["sizes"]["reference"]
        assert n_support < 30
        assert qanom("score run new.csv -o a.csv")["new_circuits"] == 2 * n_support
        assert qanom("score run new.csv -o b.csv")["new_circuits"] == 0
        assert pd.read_csv("b.csv")["anomaly"].tolist() == [0, 1]
        assert qanom("info run")["complete"]

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ("narrow.csv -o out.csv", "load"),
            ("plant.csv -o plant.csv", "would overwrite"),
            ("plant.csv -o run/run.h5", "would overwrite"),
            ("plant.csv -o out.csv --backend qsim", "--backend statevector, not qsim"),
            ("far.csv -o out.csv --max-shots 10", "Raise --max-shots"),
        ],
    )
    def test_bad_input_leaves_the_run_as_it_was(
        self, qanom, finished, contents, arguments, message
    ):
        finished()
        Path("narrow.csv").write_text("flow,heat\n1,2\n")
        Path("far.csv").write_text("flow,heat,load\n1,2,3\n")
        before = contents(".")
        assert message in qanom.refuses(f"score run {arguments}")
        assert contents(".") == before

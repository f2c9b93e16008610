import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from qanom import make_detector, open_run
from qanom.store import FolderStore
from tests.conftest import ROOT

RUN = "run plant.csv --label bad --no-report -o run"


def scores(folder="run"):
    return pd.read_csv(f"{folder}/scores.csv", float_precision="round_trip")


@pytest.mark.parametrize(
    "protocol", ["exact", "inversion", "swap", "swap --destructive", "randomized", "projected"]
)
def test_every_protocol_finds_the_far_rows(qanom, protocol):
    result = qanom(f"{RUN} --detector ocsvm --protocol {protocol}")
    table = scores()
    assert list(table)[:5] == ["row", "score", "anomaly", "bad", "site"]
    assert (table["site"] == "s" + table["row"].astype(str)).all()
    assert result["average_precision"] == average_precision_score(table["bad"], table["score"])
    assert result["average_precision"] > 0.9
    assert result["new_circuits"] == result["circuits"] * (protocol != "exact")
    assert "flow, heat, load" in qanom.stderr


@pytest.mark.parametrize(
    "options", [{}, {"detector": "ocsvm", "protocol": "randomized", "seed": 3}]
)
def test_the_command_and_the_estimator_agree(qanom, options):
    flags = " ".join(f"--{name} {value}" for name, value in options.items())
    train = pd.read_csv("plant.csv", float_precision="round_trip")[["flow", "heat", "load"]]
    qanom(f"run plant.csv --ignore bad --no-report -o run {flags}")
    detector = make_detector(**options).fit(train)
    assert np.array_equal(scores()["score"], -detector.score_samples(train))
    assert np.array_equal(scores()["anomaly"], detector.predict(train) == -1)
    assert np.array_equal(scores()["p_value"], detector.p_values(train))


@pytest.mark.parametrize("again", [f"{RUN} --detector ocsvm --shots 200", "run --no-report -o run"])
def test_running_again_measures_and_changes_nothing(qanom, finished, contents, again):
    first, before, table = finished(), contents(pattern="*.h5"), scores()
    second = qanom(again)
    assert (second["new_circuits"], second["shots"]) == (0, first["shots"])
    assert contents(pattern="*.h5") == before
    assert scores().equals(table)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("--layers 3", "--layers 2, not 3"),
        ("--protocol swap", "--protocol inversion, not swap"),
        ("--seed 1 --scale 0.5", "--scale auto, not 0.5"),
        ("--backend qsim", "--backend statevector, not qsim"),
        ("--keep counts", "--keep bitstrings, not counts"),
        ("--train-size 50", "--train-size unset, not 50"),
        ("--shots 100", "qanom analyze"),
        ("--nu 7", "nu must be less than or equal to 1"),
    ],
)
def test_other_settings_are_refused_by_name(qanom, finished, contents, change, message):
    finished()
    before = contents()
    assert message in qanom.refuses(f"{RUN} {change}")
    assert contents() == before


def test_a_changed_table_is_refused_and_a_moved_one_is_not(qanom, finished):
    finished()
    Path("plant.csv").rename("moved.csv")
    assert qanom("run moved.csv --no-report -o run")["new_circuits"] == 0
    table = pd.read_csv("moved.csv")
    table.loc[125, "flow"] += 1
    table.to_csv("moved.csv", index=False)
    assert "qanom score" in qanom.refuses("run moved.csv -o run")


def test_more_shots_and_settings_top_up_to_the_result_of_one_run(qanom):
    options = "--detector ocsvm --protocol randomized"
    first = qanom(f"{RUN} {options} --settings 9 --shots 40")
    more = qanom(f"{RUN} --settings 27 --shots 100")
    qanom(f"{RUN}2 {options} --settings 27 --shots 100")
    assert more["new_shots"] == more["shots"] - first["shots"] == 126 * (2700 - 360)
    assert np.allclose(scores()["score"], scores("run2")["score"], rtol=0, atol=1e-12)
    assert open_run("run").shots.equals(open_run("run2").shots)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("absent.csv", "absent.csv"),
        ("plant.csv --label nope", "nope"),
        ("plant.csv --label bad --qubits 4 --detector ocsvm", "more than the table's 3"),
        ("plant.csv --label bad --qubits 4 --detector ocsvm", "more than the table's 3"),
        ("plant.csv --nu 0", "nu must be greater than 0"),
        ("plant.csv --shots many", "shots must be a number"),
        ("plant.csv --protocol guess", "Choose from: exact, inversion"),
        ("plant.csv --backend mars", "Choose from"),
        ("plant.csv --mitigation magic", "no mitigation 'magic'"),
        ("plant.csv --detector linear --protocol inversion", "nystrom"),
        ("plant.csv --protocol randomized --subset 7", "distinct qubits"),
        ("plant.csv --train-size 500", "there are 126"),
        ("plant.csv --max-shots 1000", "Raise --max-shots"),
        ("plant.csv --protocol randomized --settings 99999 --shots 1e8", "--keep counts"),
        ("--qubits 28 --detector ocsvm", "at most 26"),
        ("synthetic --train-size 200000 --detector ocsvm", "--train-size"),
        ("plant.csv --spec typo.toml", "Did you mean 'layers'"),
        ("plant.csv --colour red", "--help"),
        ("gap.csv", "heat"),
    ],
)
def test_bad_input_gets_one_message_and_makes_no_run(qanom, options, message):
    Path("typo.toml").write_text("[acquisition]\nlayer = 3\n")
    Path("gap.csv").write_text("flow,heat\n1,2\n3,\n4,5\n")
    assert message in qanom.refuses(f"run {options} -o run")
    assert not Path("run").exists()


def test_a_folder_that_is_no_run_is_left_alone(qanom, contents):
    Path("run").mkdir()
    Path("run/scores.csv").write_text("mine")
    assert "not a qanom run" in qanom.refuses(RUN)
    assert list(contents().values()) == [b"mine"]


def test_a_second_writer_is_refused(qanom, finished):
    finished()
    with FolderStore("run").writing():
        command = [sys.executable, "-m", "qanom", "run", "-o", "run", "--shots", "300"]
        second = subprocess.run(command, capture_output=True, text=True)
        assert qanom("analyze run --no-report")["new_circuits"] == 0
    assert second.returncode == 1
    assert "Another process is writing" in second.stderr


def test_a_setting_that_does_not_apply_is_pointed_out(qanom):
    qanom(f"{RUN} --protocol exact --shots 5 --landmarks 3")
    assert "The exact protocol does not use --shots." in qanom.stderr
    assert "The views detector does not use --landmarks." in qanom.stderr


def test_a_users_column_with_one_of_our_names_gives_way(qanom):
    table = pd.read_csv("plant.csv").rename(columns={"bad": "anomaly", "site": "score"})
    table.assign(score="=1+1").to_csv("clash.csv", index=False)
    qanom("run clash.csv --label anomaly --protocol exact --no-report -o run")
    assert scores()["anomaly_given"].sum() == 6
    assert set(scores()["score_given"]) == {"'=1+1"}


def test_a_table_as_people_save_it_gives_the_same_scores(qanom):
    table = pd.read_csv("plant.csv", float_precision="round_trip")
    text = table.rename(columns={"bad": " Bad "}).to_csv(
        sep=";", decimal=",", lineterminator=";\r\n"
    )
    Path("messy.csv").write_text("\ufeffPlant 7, March\r\n\r\n" + text + "\r\n", newline="")
    qanom(f"{RUN} --components 2")
    qanom("run messy.csv --label bad --no-report --components 2 -o run2")
    assert scores()["score"].equals(scores("run2")["score"])


def test_metadata_comes_back_as_written(qanom):
    Path("lab.toml").write_text(
        "[metadata]\ncold = true\nday = 2024-02-29\nfridge = { mK = 12.5 }\n"
    )
    qanom(f"{RUN} --spec lab.toml --protocol exact --components 1")
    metadata = open_run("run").metadata
    assert metadata == {
        "cold": True,
        "day": pd.Timestamp("2024-02-29").date(),
        "fridge": {"mK": 12.5},
    }
    assert qanom("info run")["metadata"]["day"] == "2024-02-29"


@pytest.mark.parametrize("name", ["exact", "inversion", "swap", "randomized", "projected"])
def test_a_protocols_script_shows_only_its_own_options(name):
    command = [sys.executable, ROOT / "scripts" / f"{name}.py", "--help"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "--protocol" not in text
    assert ("--design" in text, "--destructive" in text) == (name == "randomized", name == "swap")


def test_a_protocols_script_runs_that_protocol(qanom):
    command = [sys.executable, ROOT / "scripts" / "swap.py", "plant.csv", "--detector", "nystrom"]
    subprocess.run([*command, "--landmarks", "9", "--no-report", "-o", "run"], check=True)
    assert open_run("run").spec.acquisition.protocol == "swap"


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from qanom.cli import main; main(['--help'], standalone_mode=False);"
        "assert not {'numpy', 'pydantic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("flags", "training"),
    [
        ("--label bad", "clean"),
        ("--ignore bad", "unlabelled"),
        ("--ignore bad --test plant.csv", "unlabelled"),
        ("--ignore bad --test later.csv", "clean"),
        ("--ignore bad --training auto", "auto"),
    ],
)
def test_the_command_knows_whether_its_training_rows_are_clean(qanom, flags, training):
    pd.read_csv("plant.csv")[100:].to_csv("later.csv", index=False)
    assert qanom(f"run plant.csv {flags} --no-report -o run")["options"]["training"] == training


def test_the_default_switches_scorers_without_a_new_circuit(qanom):
    first = qanom("run plant.csv --label bad --no-report -o run")
    second = qanom("analyze run --scorer svm")
    assert (second["new_circuits"], second["shots"]) == (0, first["shots"])
    assert first["recall"] == second["recall"] == 1
    assert first["threshold"] != second["threshold"] and (scores()["stderr"] > 0).all()


def test_the_summary_has_the_weight_that_a_cut_bond_lost(qanom):
    job = "run plant.csv --label bad --qubits 12 --components 1 --backend mps --no-report"
    assert 0 < qanom(f"{job} --max-bond 2 --max-discarded 1 -o cut")["discarded_weight"] < 1
    assert "discarded_weight" not in qanom(f"{job} --max-bond 4 -o whole")

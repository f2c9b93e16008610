"""Runs of format version 1, as `qanom run` left them. These files must never be made anew."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qanom import open_run
from qanom.app.runs.status import status
from qanom.app.workflows.analyzing import analyze
from qanom.app.workflows.running import run

STORED = Path(__file__).parent / "version-1"


def assert_scores(folder, name):
    ours, expected = pd.read_csv(folder / "scores.csv"), pd.read_csv(STORED / f"{name}.csv")
    assert ours[["row", "anomaly", "state"]].equals(expected[["row", "anomaly", "state"]])
    # The SVM's solver stops within 1e-6, wherever a machine's last bits lead it.
    assert np.allclose(ours["score"], expected["score"], rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", ["bagging", "device", "inversion.h5"])
def test_it_opens_whole_and_gives_its_scores(name, tmp_path):
    held = status(STORED / name, verify=True)
    assert (held["format_version"], held["verified"], held["complete"]) == (1, True, True)
    assert open_run(STORED / name).shots["shots"].min() == held["shots_a_circuit"]
    analyze(STORED / name, {}, tmp_path / "again", report=False)
    assert_scores(tmp_path / "again", Path(name).stem)


@pytest.mark.parametrize("name", ["bagging", "device"])
def test_it_resumes_with_nothing_to_measure(name, tmp_path):
    shutil.copytree(STORED / name, tmp_path / name)
    assert run(tmp_path / name, {}, report=False)["new_circuits"] == 0
    assert_scores(tmp_path / name, name)

import json
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from qanom.cli import main


class Command:
    """Runs `qanom` in this process."""

    def invoke(self, line):
        return CliRunner().invoke(
            main, shlex.split(line), "", catch_exceptions=False, prog_name="qanom"
        )

    def __call__(self, line):
        result = self.invoke(f"{line} --json")
        assert result.exit_code == 0, result.stderr
        self.stderr = result.stderr
        return json.loads(result.stdout)

    def refuses(self, line):
        result = self.invoke(line)
        assert result.exit_code != 0
        assert result.stdout == ""
        assert 1 <= len(result.stderr.strip().splitlines()) <= 2, result.stderr
        return result.stderr


def plant_table():
    """Three columns and a name. The last six of 126 rows are far from the rest."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(126, 3)) * [1, 5, 0.2] + [0, 50, 3]
    rows[120:] += rng.choice([-1, 1], (6, 3)) * [6, 30, 1.2]
    frame = pd.DataFrame(rows, columns=["flow", "heat", "load"])
    return frame.assign(site=[f"s{n}" for n in range(126)], bad=[0] * 120 + [1] * 6)


@pytest.fixture
def qanom(tmp_path, monkeypatch):
    """In a folder that holds plant.csv."""
    monkeypatch.chdir(tmp_path)
    plant_table().to_csv("plant.csv", index=False)
    return Command()


@pytest.fixture(scope="session")
def finished_runs(tmp_path_factory):
    return tmp_path_factory.mktemp("finished")


@pytest.fixture
def finished(qanom, finished_runs):
    """Puts a finished run of plant.csv at ./run. Each set of options is measured once."""

    def copy(options="--detector ocsvm --shots 200"):
        home = finished_runs / options.replace(" ", "")
        if not home.exists():
            qanom(f"run plant.csv --label bad --no-report {options} -o {home}")
        shutil.copytree(home, "run")
        return json.loads((home / "summary.json").read_text())

    return copy


@pytest.fixture
def contents(tmp_path):
    def read(folder="run", pattern="*"):
        files = (tmp_path / folder).rglob(pattern)
        return {path: path.read_bytes() for path in files if path.is_file()}

    return read

import re
import sys
from pathlib import Path

import pytest

LAB = """
import pathlib
import cirq

pathlib.Path("imported").touch()

class Device(cirq.Sampler):
    token = "s3cret-t0ken"

    def run_sweep(self, program, params, repetitions=1):
        with open("spent", "a") as log:
            log.write(f"{len(params) * repetitions}\\n")
        return cirq.Simulator(seed=0).run_sweep(program, params, repetitions)

def make():
    return Device()
"""
RUN = "run plant.csv --train-size 12 --test-size 3 --qubits 2 --components 1 --shots 10 -o run"
NAMED = "--backend paid_lab:make"


@pytest.fixture
def spent(qanom, monkeypatch):
    Path("paid_lab.py").write_text(LAB)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield lambda: sum(map(int, Path("spent").read_text().split())) if Path("spent").exists() else 0
    sys.modules.pop("paid_lab", None)


def test_a_paid_backend_runs_nothing_without_a_limit_that_covers_the_job(qanom, spent):
    assert "--max-shots" in qanom.refuses(f"{RUN} {NAMED}")
    needed = qanom(f"plan {RUN.removeprefix('run')} {NAMED}")["shots"]
    assert f"{needed:,}" in qanom.refuses(f"{RUN} {NAMED} --max-shots {needed - 1}")
    assert spent() == 0
    result = qanom(f"{RUN} {NAMED} --max-shots {needed}")
    assert result["shots"] == spent() <= needed
    assert qanom(f"{RUN} {NAMED}")["new_circuits"] == 0
    assert "--max-shots" in qanom.refuses(f"score run plant.csv -o all.csv {NAMED}")
    assert spent() == result["shots"]


def test_a_run_never_imports_the_backend_that_it_names(qanom, spent, contents):
    qanom(f"{RUN} {NAMED} --max-shots 1e4")
    Path("imported").unlink()
    del sys.modules["paid_lab"]
    for line in (
        "info run",
        "analyze run",
        "run -o run --no-report",
        "export run -o k.h5",
        "plan -o run",
    ):
        qanom(line)
    for line in ("run -o run --shots 20", "score run plant.csv -o all.csv"):
        refused = qanom.invoke(f"{line} --max-shots 1e5")
        assert refused.exit_code == 1
        assert f"add: {NAMED}" in refused.stderr
    assert not Path("imported").exists()
    assert not any(b"s3cret" in content for content in contents().values())


def test_a_run_placed_by_a_snapshot_goes_on_without_that_file(qanom):
    snapshot = qanom("calibrate --backend rainbow --qubits 2 --shots 50")["snapshot"]
    qanom(f"{RUN} --backend rainbow --snapshot {snapshot} --no-report")
    Path(snapshot).unlink()
    assert qanom("score run plant.csv -o all.csv")["new_circuits"] > 0


def test_the_report_shows_a_drift_between_two_visits(qanom, spent):
    lab = """
import cirq
from qanom.backends.sampler import SamplerBackend

ERRORS = iter([0.02, 0.2])

def make():
    noisy = cirq.DensityMatrixSimulator(noise=cirq.bit_flip(next(ERRORS) / 2), seed=0)
    return SamplerBackend(noisy, label="lab", calibrates=True)
"""
    Path("paid_lab.py").write_text(lab)
    qanom(f"{RUN} {NAMED} --layers 1 --no-report")
    qanom(f"{RUN} {NAMED} --shots 20")
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert "calibrated 2 times" in page
    assert float(re.search(r"at most ([\d.]+) points", page)[1]) > 5

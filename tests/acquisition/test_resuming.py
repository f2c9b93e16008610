"""No shot is lost or paid for twice, whatever stops a run."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import cirq
import numpy as np
import pytest

from qanom.backends.engine import EngineBackend
from qanom.errors import BackendError, BudgetError
from qanom.protocols import InversionTest, RandomizedMeasurements
from qanom.store import FolderStore
from tests.acquisition.lab import Service, contents, files, kernel, rows
from tests.backends.virtual_engine import RecordingProcessor, fail_at

ROOT = Path(__file__).parents[2]
X = rows(5)


@pytest.mark.parametrize("batch_size", [7, 100, 1000])
def test_a_sampler_that_takes_100_circuits_gives_one_matrix_at_any_batch_size(batch_size):
    service = Service(most=100)
    matrix = kernel(None, service, batch_size=batch_size)(rows(30))
    np.testing.assert_array_equal(matrix, kernel(None, Service())(rows(30)))
    assert len(set(service.circuits)) == len(service.circuits) == 465


def test_a_batch_that_was_too_large_does_not_block_smaller_ones(tmp_path):
    service = Service(most=4)
    with pytest.raises(RuntimeError, match="too many"):
        kernel(tmp_path, service)(X)
    matrix = kernel(tmp_path, service, batch_size=4)(X)
    np.testing.assert_array_equal(matrix, kernel(None, Service())(X))


RESUME = """
import json, sys
from qanom.protocols import RandomizedMeasurements
from tests.acquisition.lab import Service, kernel, rows

# As if this NumPy drew other settings from the same seed.
draw = RandomizedMeasurements.setting_values
RandomizedMeasurements.setting_values = lambda *request: draw(*request) + 0.1
service = Service()
matrix = kernel(sys.argv[1], service, RandomizedMeasurements(3, 50), batch_size=3)(rows(5))
print(json.dumps([matrix.tolist(), service.calls, service.circuits]))
"""


def test_a_new_process_runs_only_the_unfinished_batches_with_the_stored_unitaries(tmp_path):
    protocol, steady = RandomizedMeasurements(3, 50), Service()
    whole = kernel(None, steady, protocol, batch_size=3)(X)
    with pytest.raises(RuntimeError):
        kernel(tmp_path, Service(fail_at=3), protocol, batch_size=3)(X)
    printed = subprocess.check_output([sys.executable, "-c", RESUME, tmp_path], cwd=ROOT)
    matrix, calls, circuits = json.loads(printed)
    assert (steady.calls, calls) == (5, 3)
    np.testing.assert_array_equal(circuits, steady.circuits[6:])
    np.testing.assert_array_equal(matrix, whole)


def test_ctrl_c_during_a_job_keeps_the_finished_ones(tmp_path):
    service = Service(fail_at=3, error=KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        kernel(tmp_path, service, batch_size=5)(X)
    # The interrupted job of 500 shots may have been charged.
    with pytest.raises(BudgetError, match="1,500 of the 1,500"):
        kernel(tmp_path, service, max_shots=1500)(X)
    resumed = kernel(tmp_path, service, max_shots=2000)(X)
    np.testing.assert_array_equal(resumed, kernel(None, Service())(X))
    assert service.shots == 1500 and files(tmp_path, "pending") == []


def test_ctrl_c_waits_until_returned_shots_are_on_disk(tmp_path):
    class Interrupted(FolderStore):
        def put(self, shelf, stem, document):
            if shelf == "segments":
                signal.raise_signal(signal.SIGINT)
            return super().put(shelf, stem, document)

    service, previous = Service(), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            kernel(Interrupted(tmp_path), service, batch_size=5)(X)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    assert (service.calls, len(files(tmp_path)), files(tmp_path, "pending")) == (1, 1, [])


def on_engine(run, processor):
    backend = EngineBackend(processor, max_circuits=3)
    return kernel(run, backend, InversionTest(10), mitigation="none", max_shots=10**6, twirls=0)


def test_a_collected_job_keeps_the_calibration_it_was_sent_under(tmp_path):
    processor = RecordingProcessor()
    fail_at(processor, 3, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        on_engine(tmp_path, processor)(rows(2))
    on_engine(tmp_path, processor)(rows(2))
    store = FolderStore(tmp_path)
    (readout,), (segment,) = store.records("readout"), store.names("segments")
    assert store.get(segment).description["readout"] == readout.description["calibration"]["key"]
    assert len(processor.submitted) == 3


def test_a_failed_job_is_sent_anew_under_a_fresh_calibration(tmp_path):
    class FailsItsThirdJob(cirq.ZerosSampler):
        calls = 0

        def run_sweep(self, *args, **kwargs):
            self.calls += 1
            if self.calls == 3:
                raise RuntimeError("the fridge warmed up")
            return super().run_sweep(*args, **kwargs)

    processor, store = RecordingProcessor(sampler=FailsItsThirdJob()), FolderStore(tmp_path)
    with pytest.raises(BackendError, match="failed"):
        on_engine(tmp_path, processor)(rows(2))
    (stale,) = store.records("readout")
    on_engine(tmp_path, processor)(rows(2))
    (segment,) = store.names("segments")
    assert store.get(segment).description["readout"] != stale.description["calibration"]["key"]


def test_no_credential_reaches_the_run_or_any_log(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    caplog.set_level("DEBUG")
    service = Service(fail_at=2, error=lambda: ConnectionError("https://me:hunter2@example.org"))
    service.api_key, service.target, service.service = "hunter2", "qpu?t=hunter2", {"x": "hunter2"}
    kernel(tmp_path, service, batch_size=5)(X)
    assert "ConnectionError" in caplog.text and "hunter2" not in caplog.text
    assert not any(b"hunter2" in content for content in contents(tmp_path).values())


@pytest.mark.skipif(sys.platform == "win32", reason="the script forks")
def test_a_writer_killed_at_random_moments_loses_nothing():
    command = [sys.executable, ROOT / "scripts" / "kill_test.py", "--kills", "10", "--seed", "1"]
    report = json.loads(subprocess.check_output(command))
    assert report["kills"] == 10 and report["failures"] == []
    assert report["during_acquisition"] > 0


def test_reading_calibrated_shots_does_not_list_the_run_for_each_job(tmp_path, monkeypatch):
    whole = kernel(tmp_path, "noisy", batch_size=1)(X := rows(8))
    names, asked = FolderStore.names, []
    monkeypatch.setattr(FolderStore, "names", lambda *args: asked.append(args) or names(*args))
    np.testing.assert_array_equal(kernel(tmp_path, None)(X), whole)
    assert sum("readout-" in str(args) for args in asked) < 5  # there are 36 jobs

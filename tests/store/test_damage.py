"""Damage is named, never read, and can be measured again."""

import os
import shutil

import numpy as np
import pytest

from qanom.backends.sampler import SamplerBackend
from qanom.errors import DamagedRunError
from qanom.protocols import InversionTest
from qanom.store import FolderStore
from tests.acquisition.lab import Service, files, kernel, rows

X = rows(5)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-100])


def flip_a_bit(path, position=None):
    content = bytearray(path.read_bytes())
    content[position or len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE = [truncate, flip_a_bit, lambda path: path.write_bytes(b""), os.unlink]
each_damage = pytest.mark.parametrize("damage", DAMAGE, ids=["cut", "flip", "empty", "missing"])


def repair(run):
    store = FolderStore(run)
    for name in store.faults():
        store.set_aside(name)


@each_damage
def test_a_damaged_segment_is_named_and_a_simulator_measures_it_again(tmp_path, damage, caplog):
    whole = kernel(tmp_path, batch_size=4)(X)
    path = files(tmp_path)[1]
    damage(path)
    left = [path.read_bytes()] if path.exists() else []
    assert list(FolderStore(tmp_path).faults()) == [f"segments/{path.name}"]
    with pytest.raises(DamagedRunError, match=path.name):
        kernel(tmp_path, None)(X)
    again = kernel(tmp_path)
    np.testing.assert_array_equal(again(X), whole)
    assert again.usage.new_circuits == 4 and path.name in caplog.text
    assert [kept.read_bytes() for kept in tmp_path.glob("damaged/*")] == left
    assert FolderStore(tmp_path).faults() == {}


@each_damage
def test_paid_shots_are_measured_again_only_once_set_aside(tmp_path, damage):
    whole, service = kernel(tmp_path, Service(), batch_size=4)(X), Service()
    damage(path := files(tmp_path)[1])
    with pytest.raises(DamagedRunError, match=path.name):
        kernel(tmp_path, service)(X)
    assert service.calls == 0
    repair(tmp_path)
    np.testing.assert_array_equal(kernel(tmp_path, service)(X), whole)
    assert len(service.circuits) == 4


def test_damage_does_not_stop_an_analysis_that_needs_other_segments(tmp_path):
    first = kernel(tmp_path)(X)
    kernel(tmp_path)(rows(3, seed=1))
    truncate(files(tmp_path)[1])
    np.testing.assert_array_equal(kernel(tmp_path, None)(X), first)


def test_a_bit_that_decays_after_it_was_verified_is_still_caught(tmp_path):
    kernel(tmp_path)(X)
    store = FolderStore(tmp_path)
    (name,), (path,) = store.names("segments"), files(tmp_path)
    outcomes, times = store.get(name)["packed"], path.stat()
    flip_a_bit(path, path.read_bytes().index(outcomes.tobytes()))
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    with pytest.raises(DamagedRunError, match="altered"):
        store.get(name)


def test_lost_early_shots_of_a_topped_up_run_come_back_the_same(tmp_path):
    kernel(tmp_path)(X)
    whole = kernel(tmp_path, protocol=InversionTest(300))(X)
    files(tmp_path)[0].unlink()
    again = kernel(tmp_path, protocol=InversionTest(300))
    np.testing.assert_array_equal(again(X), whole)
    assert again.usage.new.shots == 10 * 100


def test_a_segment_restored_after_it_was_simulated_again_is_not_counted_twice(tmp_path):
    run = tmp_path / "run"
    kernel(run)(X)
    shutil.move(path := files(run)[0], tmp_path / "backup")
    kernel(run)(X)
    shutil.move(tmp_path / "backup", path)
    more = InversionTest(200)
    np.testing.assert_array_equal(kernel(run, protocol=more)(X), kernel(protocol=more)(X))


def test_a_segment_that_a_crash_kept_out_of_the_manifest_is_used_and_then_listed(tmp_path):
    kernel(tmp_path)(X)
    manifest, path = tmp_path / "manifest.txt", files(tmp_path)[0]
    manifest.write_text(manifest.read_text()[:-9])
    later = kernel(tmp_path)
    later(rows(6))
    assert later.usage.new_circuits == 5
    path.unlink()
    assert FolderStore(tmp_path).faults() == {f"segments/{path.name}": "is missing"}


@pytest.mark.parametrize(("kind", "new_circuits"), [("experiment", 0), ("readout", 2)])
def test_a_simulators_damaged_record_is_made_again(tmp_path, kind, new_circuits):
    whole = kernel(tmp_path, "noisy")(X)
    truncate(path := files(tmp_path, "records", kind)[0])
    with pytest.raises(DamagedRunError, match=path.name):
        kernel(tmp_path, None)(X)
    repair(tmp_path)
    again = kernel(tmp_path, "noisy")
    np.testing.assert_array_equal(again(X), whole)
    assert again.usage.new_circuits == new_circuits
    np.testing.assert_array_equal(kernel(tmp_path, None)(X), whole)


def test_paid_shots_that_lost_their_calibration_are_never_used_uncorrected(tmp_path):
    def measure(service):
        backend = service and SamplerBackend(service, calibrates=True)
        return kernel(tmp_path, backend, max_shots=10**6, mitigation="readout")(X)

    whole, service = measure(Service()), Service()
    truncate(files(tmp_path, "records", "readout")[0])
    with pytest.raises(DamagedRunError, match="readout"):
        measure(service)
    repair(tmp_path)
    with pytest.raises(DamagedRunError, match="readout calibration"):
        measure(None)
    np.testing.assert_array_equal(measure(service), whole)
    assert len(service.circuits) == 2 + 15
    np.testing.assert_array_equal(measure(None), whole)


@pytest.mark.parametrize("damage", [truncate, os.unlink])
def test_a_lost_header_is_named_and_that_of_another_run_serves(tmp_path, damage):
    whole = kernel(tmp_path / "a")(X)
    kernel(tmp_path / "b")(rows(2))
    damage(tmp_path / "a" / "run.h5")
    with pytest.raises(DamagedRunError, match=r"run\.h5"):
        kernel(tmp_path / "a")(X)
    shutil.copy(tmp_path / "b" / "run.h5", tmp_path / "a")
    np.testing.assert_array_equal(kernel(tmp_path / "a", None)(X), whole)

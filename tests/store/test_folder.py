"""The run folder among other folders, full disks, writers and readers."""

import errno
import os
import re
import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

from qanom import QuantumKernel, open_run
from qanom.errors import MissingShotsError, QanomError
from qanom.protocols import RandomizedMeasurements
from qanom.store import FORMAT_VERSION, Document, FolderStore
from tests.acquisition.lab import Service, contents, files, kernel, rows

X = rows(5)


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_a_run_resumes_in_another_place(tmp_path, transfer):
    with pytest.raises(RuntimeError):
        kernel(tmp_path / "here", Service(fail_at=2), batch_size=5)(X)
    there, service = tmp_path / "there [1] é", Service()
    transfer(tmp_path / "here", there)
    left_behind = contents(tmp_path / "here")
    np.testing.assert_array_equal(kernel(there, service)(X), kernel(None, Service())(X))
    assert len(service.circuits) == 10
    assert contents(tmp_path / "here") == left_behind
    assert not any(os.fsencode(tmp_path) in content for content in contents(there).values())


def test_a_newer_format_is_refused(tmp_path):
    kernel(tmp_path)(X)
    FolderStore(tmp_path).restore_header({"format_version": FORMAT_VERSION + 1})
    with pytest.raises(QanomError, match=f"format version {FORMAT_VERSION + 1}.*Upgrade"):
        kernel(tmp_path)(X)


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.txt", "run.h5", ".git/HEAD"])
@pytest.mark.parametrize("is_file", [False, True])
def test_what_is_not_a_run_is_never_written_to(tmp_path, name, is_file):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(QanomError, match=r"not a qanom run|not from qanom"):
        kernel(tmp_path / name if is_file else tmp_path)(X)
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_analysis_writes_nothing_and_counts_what_is_missing(tmp_path):
    kernel(tmp_path)(X)
    before = contents(tmp_path)
    with pytest.raises(MissingShotsError, match=r"5 circuits \(500 shots\)"):
        kernel(tmp_path, None)(rows(6))
    assert contents(tmp_path) == before


@pytest.fixture
def unprivileged():
    """A folder, and a way to make it read-only that also binds root."""
    if not hasattr(os, "seteuid"):
        pytest.skip("needs POSIX permissions")
    user = os.geteuid()
    with tempfile.TemporaryDirectory() as name:

        def protect():
            for path in [Path(name), *Path(name).rglob("*")]:
                path.chmod(0o555)
            os.seteuid(user or 65534)

        try:
            yield Path(name), protect
        finally:
            os.seteuid(user)


def test_a_read_only_run_is_analysed_and_nothing_is_bought_for_it(unprivileged):
    (run, protect), service = unprivileged, Service()
    whole = kernel(run, Service())(X)
    kernel(run, None, mitigation="none")(X)  # imports, while the libraries can surely be read
    protect()
    np.testing.assert_array_equal(kernel(run, None, mitigation="none")(X), whole)
    np.testing.assert_array_equal(kernel(run, service)(X), whole)
    for folder in (run, run / "new"):
        with pytest.raises(QanomError, match=r"Cannot write.*folder that can be written"):
            kernel(folder, service)(rows(6))
    assert service.calls == 0


def fill_disk(monkeypatch, run, after):
    """Writes inside `run` fail half-way once `after` of them have succeeded."""
    real_open, writes = Path.open, iter(range(after))

    def open_file(path, mode="r", *args, **kwargs):
        if mode[0] in "wa" and run in path.parents and next(writes, None) is None:
            with real_open(path, mode[0] + "b") as file:
                file.write(b"\nhalf")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real_open(path, mode, *args, **kwargs)

    monkeypatch.setattr(Path, "open", open_file)


# The header, a record and its manifest line, then for each job: intent, entry, line, segment, line.
@pytest.mark.parametrize("after", range(13))
def test_a_disk_that_fills_at_any_write_costs_no_shot(tmp_path, monkeypatch, after):
    run, service = tmp_path / "run", Service()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with monkeypatch.context() as patch:
        fill_disk(patch, run, after)
        with pytest.raises(QanomError, match=r"No space left.*make room") as caught:
            kernel(run, service, batch_size=8)(X)
    if rescued := re.search(r"shots, (.+), into (.+)\.$", str(caught.value)):
        Path(rescued[2]).mkdir(exist_ok=True)
        shutil.move(*rescued.groups())
    resumed = kernel(run, service, batch_size=8, max_shots=1500)(X)
    np.testing.assert_array_equal(resumed, kernel(None, Service())(X))
    assert service.shots == 1500 and FolderStore(run).faults() == {}


def test_a_job_too_large_for_the_disk_is_refused_at_once(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    service = Service()
    with pytest.raises(QanomError, match="would fit on the disk"):
        kernel(tmp_path / "run", service)(X)
    assert service.calls == 0 and not (tmp_path / "run").exists()


@pytest.mark.parametrize(("cut", "lost"), [(0, 0), (1, 5)], ids=["complete", "incomplete"])
def test_shots_that_a_killed_writer_left_unrenamed_are_kept_if_complete(tmp_path, cut, lost):
    whole, service = kernel(tmp_path, Service(), batch_size=5)(X), Service()
    path, manifest = files(tmp_path)[-1], tmp_path / "manifest.txt"
    manifest.write_text(manifest.read_text().replace(f"segments/{path.name}", ""))
    partial = path.rename(path.with_name(f".partial-0123abcd-{path.name}"))
    os.truncate(partial, partial.stat().st_size - cut)
    np.testing.assert_array_equal(kernel(tmp_path, service)(X), whole)
    assert len(service.circuits) == lost and not partial.exists()


def test_a_second_writer_is_refused_or_waits_and_says_so(tmp_path, monkeypatch):
    waiting = threading.Event()
    monkeypatch.setattr("qanom.store.folder._QUIET_SECONDS", 0)
    monkeypatch.setattr("qanom.store.folder.log.warning", lambda *message: waiting.set())
    first, second = FolderStore(tmp_path), FolderStore(tmp_path)
    with ThreadPoolExecutor(1) as other, first.writing():
        with pytest.raises(QanomError, match="Another process is writing"):
            other.submit(lambda: second.writing(wait=False).__enter__()).result()
        put = other.submit(second.put, "records", "note-1", Document({}))
        assert waiting.wait(60) and first.names("records") == []
    assert first.names("records") == [put.result()]


@pytest.mark.parametrize("place", ["two kernels", "clones", "clones in memory"])
def test_writers_at_once_pay_once_within_an_exact_budget(tmp_path, place):
    service = Service()

    def build():
        store = None if place == "clones in memory" else tmp_path
        return kernel(store, service, batch_size=1, max_shots=1500)

    original = build()
    kernels = [build() if place == "two kernels" else clone(original) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda each: each(X), kernels))
    np.testing.assert_array_equal(results, [kernel(None, Service())(X)] * 3)
    assert service.shots == 1500


def test_a_reader_sees_what_is_finished_while_a_writer_works(tmp_path):
    missing = []

    def read():
        assert FolderStore(tmp_path, read_only=True).faults() == {}
        with pytest.raises(MissingShotsError) as caught:
            kernel(tmp_path, None)(X)
        missing.append(caught.value.circuits)

    class Watched(Service):
        def run_sweep(self, *request):
            with ThreadPoolExecutor(1) as reader:
                reader.submit(read).result()
            return super().run_sweep(*request)

    kernel(tmp_path, Watched(), batch_size=5)(X)
    assert missing == [15, 10, 5]


def test_a_job_that_finishes_during_verification_is_no_fault(tmp_path):
    writer = FolderStore(tmp_path)
    pending = writer.put("pending", "job-1", Document({}))

    class Overtaken(FolderStore):
        def fault(self, name):
            writer.finish(pending)
            return super().fault(name)

    assert Overtaken(tmp_path).faults() == {}


def test_a_record_that_requires_an_unknown_feature_is_not_read(tmp_path):
    store = FolderStore(tmp_path)
    name = store.put("records", "imported-000000", Document({"requires": ["qutrits"]}))
    with pytest.raises(QanomError, match=r"uses qutrits.*Upgrade"):
        store.get(name)


def test_a_histogram_beside_the_shots_is_theirs_and_gives_the_same_kernel(tmp_path):
    protocol = RandomizedMeasurements(9, 300)
    first = QuantumKernel(protocol=protocol, store=tmp_path / "run")(X[:, :2])
    store = open_run(tmp_path / "run").store
    (segment,) = map(store.get, store.names("segments"))
    outcomes = segment["packed"][..., 0] >> 6
    assert (segment["histogram"] == (outcomes[..., None] == np.arange(4)).sum(axis=2)).all()
    assert (
        QuantumKernel(protocol=protocol, store=tmp_path / "run", backend=None)(X[:, :2]) == first
    ).all()

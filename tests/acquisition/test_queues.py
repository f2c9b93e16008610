"""Jobs in a queue: all of a round waits together, and nothing is paid for twice."""

import pickle
import shutil
import tempfile
from contextlib import suppress
from unittest import mock

import cirq
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qanom import QanomError, make_detector
from qanom.backends import Backend
from qanom.backends.sampler import SamplerBackend
from qanom.errors import (
    BackendError,
    BudgetError,
    JobFailedError,
    JobRefusedError,
    PendingJobsError,
)
from qanom.lab.needs import Need, Needs
from qanom.protocols import ProjectedKernel
from qanom.records import Plan, Points
from qanom.store import Document, FolderStore, MemoryStore
from qanom.store.folder import now
from tests.acquisition.lab import Service, files, kernel, rows
from tests.acquisition.queue import Cloud, Killed, Queued

TRAIN, NEW = rows(12, width=3), rows(4, seed=1, width=3)
SMALL = {"components": 2, "shots": 20, "batch_size": 16, "false_alarm_rate": 0.2}
NEEDED = 16 * 2 * 2 * 20


@pytest.fixture
def cloud(monkeypatch):
    cloud = Cloud(wait=1200)
    monkeypatch.setattr("time.sleep", cloud.sleep)
    return cloud


def scores(backend, store, **options):
    detector = make_detector(backend=backend, store=store, **SMALL | options)
    return detector.fit(TRAIN, new=NEW).score_samples(NEW)


class Mortal(FolderStore):
    """The process may die before or after any write."""

    def __init__(self, path, fault):
        super().__init__(path)
        self.step = fault

    def survive(self):
        if self.step("write") == "killed":
            raise Killed

    def put(self, *document):
        self.survive()
        name = super().put(*document)
        self.survive()
        return name

    def finish(self, name):
        self.survive()
        super().finish(name)


FAULTS = st.sampled_from(["killed", "times out", "fails", "refused", "unreachable"])


@settings(max_examples=25, deadline=None)
@given(
    st.dictionaries(st.integers(0, 70), FAULTS, min_size=3, max_size=20),
    st.booleans(),
    st.integers(0, 3),
)
def test_whatever_goes_wrong_the_limit_holds_and_the_scores_are_the_same(faults, finds, spare):
    cloud, steps = Cloud(wait=60), iter(range(10**6))
    limit, result = NEEDED + spare * 16 * 20, None

    def fault(step):
        return faults.get(next(steps))

    with tempfile.TemporaryDirectory() as run, mock.patch("time.sleep", cloud.sleep):
        while result is None:
            try:
                result = scores(Queued(cloud, fault, finds), Mortal(run, fault), max_shots=limit)
            except BudgetError:
                assert cloud.charged <= limit
                limit += 16 * 20
            except (Killed, BackendError):
                pass
            assert cloud.charged <= limit
        assert FolderStore(run).faults() == {}
        np.testing.assert_array_equal(result, scores(Queued(Cloud()), None, max_shots=NEEDED))
    # Only a service that cannot be asked for a job may lose one whose answer never arrived.
    assert not finds or set(cloud.finished.values()) == {1}


def test_a_default_run_waits_in_the_queue_once(cloud):
    train, new = rows(500, width=8), rows(125, seed=1, width=8)
    detector = make_detector(backend=Queued(cloud), max_shots=1_875_000)
    rounds = detector.plan(train, new)
    assert (rounds.count, rounds.schedule.n_jobs, cloud.charged) == (1, 8, 0)
    detector.fit(train, new=new).predict(new)
    assert len(cloud.jobs) == 8 and cloud.charged == rounds.cost.shots == 1_875_000
    assert cloud.wait / 2 < cloud.clock <= cloud.wait + 30


def test_an_svm_on_pairs_takes_two_rounds_and_one_with_all_pairs(cloud):
    for all_pairs, count in ((False, 2), (True, 1)):
        cloud.clock, options = 0, {"detector": "ocsvm", "all_pairs": all_pairs, "batch_size": 5}
        detector = make_detector(backend=Queued(cloud), max_shots=10**6, **options)
        assert detector.plan(TRAIN, NEW).count == count
        detector.fit(TRAIN, new=NEW).predict(NEW)
        assert (count - 0.5) * cloud.wait < cloud.clock <= count * (cloud.wait + 30)


def test_without_waiting_a_later_call_collects_and_sends_nothing_again(cloud, tmp_path):
    for _ in range(2):
        with pytest.raises(PendingJobsError) as caught:
            scores(Queued(cloud), tmp_path, max_shots=NEEDED, wait=False)
        assert (caught.value.jobs, caught.value.shots, cloud.clock) == (4, NEEDED, 0)
    cloud.sleep(1200)
    scores(Queued(cloud), tmp_path, wait=False)
    assert cloud.charged == NEEDED and files(tmp_path, "pending") == []


def test_a_time_out_leaves_the_jobs_in_the_queue(cloud, tmp_path):
    impatient = Queued(cloud)
    impatient.wait_seconds = 100
    with pytest.raises(PendingJobsError, match="again to collect"):
        scores(impatient, tmp_path, max_shots=NEEDED)
    assert 100 <= cloud.clock < 120
    scores(Queued(cloud), tmp_path, max_shots=NEEDED)


def test_one_failed_job_costs_only_itself(cloud, tmp_path):
    faults = iter([None, "fails"])
    backend = Queued(cloud, lambda step: next(faults, None) if step == "submit" else None)
    with pytest.raises(JobFailedError, match="fridge"):
        scores(backend, tmp_path, max_shots=2 * NEEDED)
    assert len(files(tmp_path)) == 3
    scores(backend, tmp_path, max_shots=2 * NEEDED)
    assert len(cloud.jobs) == 5


def test_a_failed_calibration_is_taken_again_and_its_rows_are_not(cloud, tmp_path):
    faults = iter([None, "fails"])  # the first job checks the order of bits
    backend = Queued(cloud, lambda step: next(faults, None) if step == "submit" else None)
    backend.calibrates = True
    with pytest.raises(JobFailedError):
        scores(backend, tmp_path, max_shots=10**6)
    charged = cloud.charged
    scores(backend, tmp_path, max_shots=10**6)
    assert cloud.charged == charged + 20_000


def test_a_plan_counts_on_the_calibration_that_is_under_way(cloud, tmp_path):
    backend, rest = Queued(cloud), NEEDED // 4
    backend.calibrates = True
    faults = iter([None] * 5 + ["refused"])  # the check, the calibration, and three of four jobs
    backend.fault = lambda step: next(faults, None) if step == "submit" else None
    with pytest.raises(JobRefusedError):
        scores(backend, tmp_path, max_shots=10**6)
    limit = cloud.charged + rest
    detector = make_detector(backend=backend, store=tmp_path, max_shots=limit, **SMALL)
    (rounds := detector.plan(TRAIN, NEW)).check()
    assert rounds.schedule.bill.shots == rest
    scores(backend, tmp_path, max_shots=limit)
    assert cloud.charged == limit


def test_a_refused_job_costs_nothing(cloud, tmp_path):
    for store in (tmp_path, None):
        faults = iter(["refused"])
        measuring = kernel(store, Queued(cloud, lambda _: next(faults, None)), max_shots=1000)  # noqa: B023
        with pytest.raises(BackendError, match="quota"):
            measuring(rows(5))
        measuring(rows(5))


def test_a_job_that_a_free_backend_refuses_leaves_the_limit_whole():
    class Refusing(Backend):
        def identity(self):
            return {"name": "refusing"}

        def run(self, job):
            raise JobRefusedError("Not today.")

    measuring = kernel(None, Refusing(), max_shots=1000)
    for _ in range(2):
        with pytest.raises(JobRefusedError):
            measuring(rows(5))
    assert measuring.spending()["device_shots"] == 0


def test_a_pending_job_with_no_stored_time_is_older_than_any_since(cloud, tmp_path):
    with pytest.raises(PendingJobsError):
        kernel(tmp_path, Queued(cloud), max_shots=2000, wait=False)(rows(5))
    store = FolderStore(tmp_path)
    (name,) = (name for name in store.names("pending") if "/handle-" not in name)
    intent = store.get(name)
    facts = {key: value for key, value in intent.description.items() if key != "sent"}
    store.finish(name)
    store.put("pending", name.split("/")[1].rpartition("-")[0], Document(facts, intent.variables))
    kernel(tmp_path, Queued(cloud), max_shots=2000, since=now())(rows(5))
    assert len(cloud.jobs) == 2


@pytest.mark.parametrize("folder", [True, False])
def test_a_sampler_that_charges_and_times_out_is_never_charged_past_the_limit(
    cloud, tmp_path, folder
):
    class Flaky(Service):
        def run_sweep(self, *job):
            results = super().run_sweep(*job)
            if self.calls % 2:
                raise TimeoutError
            return results

    service = Flaky()
    measuring = kernel(tmp_path if folder else None, service, max_shots=2400, batch_size=3)
    for _ in range(3):
        with pytest.raises(BudgetError):
            measuring(rows(5))
    assert service.shots == 2400


def test_a_backend_that_only_blocks_counts_every_failure(tmp_path):
    class Minimal(Backend):
        paid, charged = True, 0

        def identity(self):
            return {"name": "minimal"}

        def run(self, job):
            self.charged += job.seeds.size * job.shots
            raise RuntimeError

    backend = Minimal()
    for _ in range(4):
        with suppress(RuntimeError, BudgetError):
            kernel(tmp_path, backend, max_shots=2000)(rows(5))
    assert backend.charged == 2000


def test_shots_that_were_set_aside_still_count(tmp_path):
    kernel(tmp_path, Service())(rows(5))
    store = FolderStore(tmp_path)
    store.set_aside(*store.names("segments"))
    with pytest.raises(BudgetError, match="1,500 of the 2,000"):
        kernel(tmp_path, Service(), max_shots=2000)(rows(5))


def test_a_pickled_detector_whose_folder_has_moved_pays_nothing(tmp_path):
    bill = tmp_path / "bill"
    detector = make_detector(
        backend=Service(bill=bill), store=tmp_path / "run", max_shots=NEEDED, **SMALL
    )
    saved, paid = pickle.dumps(detector.fit(TRAIN)), bill.read_text()
    shutil.move(tmp_path / "run", tmp_path / "moved")
    with pytest.raises(QanomError, match="moved or deleted"):
        pickle.loads(saved).predict(NEW)
    assert bill.read_text() == paid and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "one", "other"),
    [
        ("url", "http://127.0.0.1/simulator", "http://127.0.0.1/processor"),
        ("port", 1, 2),
        ("config", {"machine": "a"}, {"machine": "b"}),
        ("simulate", True, False),
        ("target", "simulator", "qpu"),
    ],
)
def test_samplers_that_differ_in_where_they_run_share_no_shots(tmp_path, name, one, other):
    def sampler(value):
        service = Service()
        setattr(service, name, value)
        return service

    kernel(tmp_path, sampler(one))(rows(3))
    kernel(tmp_path, sampler(one), max_shots=None)(rows(3))
    with pytest.raises(QanomError, match="label"):
        kernel(tmp_path, sampler(other))(rows(3))


def test_each_circuit_may_have_its_own_shots():
    measuring = kernel(MemoryStore(), SamplerBackend(cirq.ZerosSampler()), ProjectedKernel())
    (experiment,), (points, _) = measuring.experiments(2), Points.distinct(rows(2))
    for shots, new in (([[5, 0, 7], [5, 6, 7]], 30), ([[9, 2, 7], [1, 6, 7]], 36)):
        plan = Plan(points, np.arange(2), None, np.arange(3), np.array(shots))
        measuring.lab.measure(Needs((Need.of(experiment, plan),)))
        assert measuring.usage.new.shots == new


@given(st.data(), st.booleans())
def test_needs_hold_each_pair_of_overlapping_blocks_once(data, noisy):
    table, some = rows(9), st.lists(st.integers(0, 8), min_size=1, max_size=7)
    blocks = data.draw(st.lists(st.tuples(some, some), min_size=1, max_size=4))
    measuring = kernel(None, Service() if noisy else "statevector")
    with mock.patch("qanom.lab.needs._CIRCUITS_AT_ONCE", 7):
        needs = measuring.needs([(table[a], table[b]) for a, b in blocks])
    listed = [key for need in needs for key in need.plan().keys.tolist()]
    pairs = {frozenset((i, j)) for a, b in blocks for i in a for j in b if i != j}
    pairs |= {frozenset([i]) for a, b in blocks for i in a + b if noisy}
    assert len(set(listed)) == len(listed) == needs.cost.circuits == len(pairs)
    measuring.lab.measure(needs)
    for a, b in blocks:
        measuring(table[a], table[b])
    assert measuring.usage.new.circuits == len(pairs)

"""However rows come to be measured after a drift, their p-values hold or are refused."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qanom import JoinedViews, QuantumKernel, QuantumOneClassSVM
from qanom.backends.noisy import NoisyBackend
from qanom.core.identity import mix
from qanom.errors import DriftError, PendingJobsError
from qanom.lab import needs
from qanom.protocols import InversionTest, ProjectedKernel
from qanom.store import MemoryStore
from qanom.store.folder import now

TRAIN, NEW = np.split(np.random.default_rng(1).normal(size=(500, 3)), [250])
FAULTS = 6 * np.random.default_rng(2).choice([-1, 1], (20, 3)) + NEW[:20]
STEADY, TILTED = NoisyBackend(), NoisyBackend(drift_tilt=0.4)
# Three standard errors above 0.05, for 250 rows under a threshold from as many.
MOST_FLAGGED = 0.05 + 3 * np.sqrt(2 * 0.05 * 0.95 / 250)


class Cut(BaseException):
    pass


class Device(NoisyBackend):
    """It is `now` some simulator, and `then` is called before its job of rows number `at`."""

    checks_bit_order = takes_riders = False

    def __init__(self):
        super().__init__()
        self.reproducible, self.now, self.jobs, self.at, self.then = False, STEADY, 0, None, None

    def after(self, jobs, then):
        self.at, self.then = self.jobs + jobs, then

    def tilt(self):
        self.now = TILTED

    def cut(self):
        raise Cut

    def run(self, job):
        if job.template.placed_as is None:
            self.jobs += 1
            if self.jobs - 1 == self.at:
                self.then()
            return self.now.run(job)
        # A device's calibration is seeded at random. Its readout here does not drift.
        return STEADY.run(replace(job, seeds=mix(self.jobs, np.arange(2))[None]))


@pytest.fixture
def device():
    return Device()


def views(backend, store=None, shots=250, **options):
    protocol = ProjectedKernel(shots, bases="YZ")
    kernel = QuantumKernel(None, protocol, backend, store, batch_size=200, **options)
    return JoinedViews(kernel, n_components=2, training="clean")


def svm(backend, store=None, **options):
    kernel = QuantumKernel(None, InversionTest(), backend, store, batch_size=400, keep="counts")
    return QuantumOneClassSVM(kernel, nu=0.2, n_qubits=2, **options)


def flagged(detector, rows=NEW):
    return np.mean(detector.predict(rows) < 0)


def has_references(detector):
    return bool(detector.kernel_.lab.store.names("records", "references-"))


def test_the_tilt_is_harmful(device):
    detector = views(device, drift="ignore").fit(TRAIN)
    device.tilt()
    assert flagged(detector) > 0.5


@pytest.mark.parametrize("route", ["score", "resample_scores", "p_values"])
def test_every_method_measures_the_references(device, route):
    detector = views(device).fit(TRAIN)
    device.tilt()
    with pytest.raises(DriftError):
        getattr(detector, route)(NEW)
    device.now = STEADY
    with pytest.raises(DriftError):
        detector.predict(NEW)


@pytest.mark.parametrize("jobs", [1, 3, 5, 9])
@pytest.mark.parametrize("interrupted", [False, True])
def test_a_drift_within_a_run_leaves_its_p_values_valid_at_no_cost(device, jobs, interrupted):
    # Sorted rows must not fall on the two sides of the drift by their kind.
    train, new, store = TRAIN[TRAIN[:, 0].argsort()], np.vstack([NEW, FAULTS]), MemoryStore()
    device.after(jobs, device.cut if interrupted else device.tilt)
    if interrupted:
        with pytest.raises(Cut):
            views(device, store).fit(train, new=new)
        device.tilt()
    detector = views(device, store).fit(train, new=new)
    assert device.jobs > jobs and not has_references(detector)
    assert flagged(detector) <= MOST_FLAGGED and flagged(detector, FAULTS) >= 0.9


@pytest.mark.parametrize("share", [0.5, 1.0])
def test_training_rows_that_went_first_are_measured_again(device, share):
    store = MemoryStore()
    device.after(int(5 * share), device.cut)
    with suppress(Cut):
        views(device, store).fit(TRAIN)
    device.tilt()
    device.at = None
    with pytest.raises(DriftError):
        views(device, store).fit(TRAIN, new=NEW)


def test_the_plan_counts_the_references(device):
    store = MemoryStore()
    views(device, store).fit(TRAIN)
    detector = views(device, store)
    planned = detector.plan(TRAIN, NEW).schedule.cost
    assert not store.names("records", "references-")
    assert detector.fit(TRAIN, new=NEW).kernel_.usage.new == planned and has_references(detector)


@pytest.mark.parametrize("tilted", [0, 1, 2])
def test_any_stretch_of_a_later_batch_has_its_references(device, tilted):
    detector = views(device).fit(TRAIN)
    for stretch in range(2):
        device.now = TILTED if stretch == tilted else STEADY
        device.after(2, device.cut)
        with pytest.raises(Cut):
            detector.predict(NEW)
    device.now = TILTED if tilted == 2 else STEADY
    with pytest.raises(DriftError):
        detector.predict(NEW)
    assert len(detector.kernel_.lab.store.names("records", "references-")) == 1


class Slow(Device):
    """It holds two jobs at a time, and they are back once it has `opened`."""

    def __init__(self):
        super().__init__()
        self.results, self.opened = {}, set()

    def max_in_flight(self):
        return 2

    def submit(self, job):
        self.results[job.id] = self.run(job)
        return job.id

    def fetch(self, handle):
        return self.results[handle] if handle in self.opened else None


@pytest.mark.parametrize("trained", [False, True])
def test_jobs_that_go_out_at_different_times(trained, tmp_path):
    device = Slow()

    def collected(calls, **new):
        for _ in range(calls):
            with suppress(PendingJobsError):
                return views(device, tmp_path, wait=False).fit(TRAIN, **new)
            device.opened |= device.results.keys()
        return None

    assert not trained or collected(20)
    assert not collected(2, new=NEW)
    device.tilt()
    if trained:
        with pytest.raises(DriftError):
            collected(20, new=NEW)
    else:
        assert flagged(collected(20, new=NEW)) <= MOST_FLAGGED


def test_more_shots_for_all_rows_need_no_references(device):
    store = MemoryStore()
    views(device, store).fit(TRAIN, new=NEW)
    device.tilt()
    detector = views(device, store, 500).fit(TRAIN, new=NEW)
    assert flagged(detector) <= MOST_FLAGGED and not has_references(detector)


def test_more_shots_for_the_scored_rows_alone_are_checked(device, tmp_path):
    store = tmp_path
    before = views(device, store).fit(TRAIN, new=NEW).score_samples(NEW)
    detector = views(device, store, 500).fit(TRAIN)
    device.tilt()
    with pytest.raises(DriftError, match="older shots"):
        detector.predict(NEW)
    np.testing.assert_array_equal(views(None, store).fit(TRAIN).score_samples(NEW), before)


def test_two_rounds_hold_later_rows_against_the_second(device):
    store = MemoryStore()
    first = svm(device, store).plan(TRAIN[:120]).first.cost.circuits
    device.after(-(-first // 400), device.tilt)
    detector = svm(device, store).fit(TRAIN[:120], new=NEW[:60])
    assert device.now is TILTED and not has_references(detector)
    detector.predict(NEW[60:120])
    device.now = STEADY
    with pytest.raises(DriftError):
        detector.predict(NEW[120:180])


@pytest.mark.parametrize(
    ("rate", "new"), [(None, NEW[:60]), (0.05, TRAIN[:120])], ids=["no hold-out", "own rows"]
)
def test_what_rests_on_both_rounds_is_checked_between_them(device, rate, new):
    detector = svm(device, false_alarm_rate=rate)
    first = detector.plan(TRAIN[:120]).first.cost.circuits
    device.after(-(-first // 400), device.tilt)
    detector.set_params(kernel__drift="warn").fit(TRAIN[:120], new=new)
    [check] = detector.kernel_.lab.store.records("drift")
    assert check.description["chance"] < 1e-6


@pytest.mark.parametrize("then, later", [(STEADY, STEADY), (TILTED, TILTED), (TILTED, STEADY)])
def test_shots_without_references_get_them_afterwards(device, then, later, tmp_path):
    detector = views(device, store := tmp_path, drift="ignore").fit(TRAIN)
    device.now = then
    unchecked = detector.score_samples(NEW)
    with pytest.raises(DriftError, match="no references"):
        views(None, store).fit(TRAIN).predict(NEW)
    device.now = later
    for backend in (device, None):
        detector = views(backend, store).fit(TRAIN)
        if then is STEADY:
            np.testing.assert_array_equal(detector.score_samples(NEW), unchecked)
        else:
            with pytest.raises(DriftError, match="has drifted"):
                detector.predict(NEW)


def test_a_fit_on_fresh_shots_is_held_against_those(device):
    store = MemoryStore()
    views(device, store).fit(TRAIN).predict(NEW[:100])
    device.tilt()
    detector = views(device, store, since=now()).fit(TRAIN)
    assert flagged(detector) <= MOST_FLAGGED
    assert {each.description["verdict"] for each in store.records("drift")} == {"steady"}


@given(st.integers(1, 5000), st.integers(1, 5000))
def test_dealing_leaves_out_no_pair(count, cut):
    parts = [needs._dealt(0, min(cut, count), count), needs._dealt(min(cut, count), count, count)]
    assert sorted(np.concatenate(parts)) == list(range(count))

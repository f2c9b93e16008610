import json
import logging
import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from qanom import JoinedViews, QuantumKernel, QuantumOneClassSVM
from qanom.backends.noisy import NoisyBackend
from qanom.cli import main
from qanom.core.identity import mix, point_keys
from qanom.detectors.drift.change import FALSE_DRIFT_RATE, compare
from qanom.detectors.drift.checks import CheckCircuits
from qanom.devices.calibration.lanes import lanes_of
from qanom.errors import BudgetError, DriftError
from qanom.protocols import InversionTest, RandomizedMeasurements

TRAIN, NEW, OTHER = np.split(np.random.default_rng(0).normal(size=(700, 4)), [300, 500])


def views(store, backend, **options):
    return JoinedViews(QuantumKernel(backend=backend, store=store, **options), training="clean")


@pytest.fixture
def store(tmp_path):
    views(tmp_path / "run", NoisyBackend()).fit(TRAIN)
    return tmp_path / "run"


def verdicts(detector):
    return [check.description["verdict"] for check in detector.kernel_.lab.store.records("drift")]


@pytest.mark.parametrize(("shape", "centre"), [((16, 8), None), ((8, 12), None), ((60, 1), 0.1)])
def test_a_steady_device_is_rarely_taken_for_a_drifting_one(shape, centre):
    rng, trials = np.random.default_rng(0), 2000
    truth = rng.uniform(0.5, 0.99, shape)

    def readings():
        hits = rng.binomial(250, truth)
        rate = (hits + 1) / 252
        return hits / 250, rate * (1 - rate) / 250

    alarms = sum(compare(readings(), readings(), centre).is_real for _ in range(trials))
    assert alarms <= FALSE_DRIFT_RATE * trials + 3 * np.sqrt(FALSE_DRIFT_RATE * trials)


@pytest.mark.parametrize("pairwise", [False, True])
def test_a_reference_is_a_new_circuit_on_the_lane_of_the_old_one(pairwise):
    first = CheckCircuits.among([(TRAIN, None)], pairwise).for_batch(200)
    again = first.repeated(7, 9)
    assert (again.rows == first.rows).all()

    def places(references):
        keys = point_keys(references.rows, references.repetitions)
        if not pairwise:
            return lanes_of(keys, 9).tolist()
        met = point_keys(references.columns)
        pairs = mix(np.minimum(keys, met), np.maximum(keys, met))
        return lanes_of(pairs, 9).tolist(), (keys < met).tolist()

    assert places(again) == places(first)
    every = [point_keys(one.rows, one.repetitions) for one in (first, again, first.repeated(8, 9))]
    assert not np.isin(every[1], [every[0], every[2]]).any()


def test_references_add_under_a_tenth_and_leave_a_steady_devices_scores_alone(store):
    detector = views(store, NoisyBackend()).fit(TRAIN)
    scores = detector.score_samples(NEW)
    assert detector.kernel_.usage.new.shots == (200 + 16) * 3000
    assert verdicts(detector) == ["steady"]
    unwatched = views(None, NoisyBackend(), drift="ignore").fit(TRAIN)
    np.testing.assert_array_equal(unwatched.score_samples(NEW), scores)
    detector.score_samples(np.vstack([NEW[::2], TRAIN]))
    assert detector.kernel_.usage.new.shots == (200 + 16) * 3000


def test_a_small_drift_is_corrected_and_the_same_later_without_a_backend(store, caplog):
    detector = views(store, NoisyBackend(drift_tilt=0.11)).fit(TRAIN)
    with caplog.at_level(logging.INFO, "qanom"):
        scores = detector.score_samples(NEW)
    assert "corrected" in caplog.text
    uncorrected = views(store, None, drift="ignore").fit(TRAIN).predict(NEW)
    assert np.mean(scores < detector.offset_) <= 0.1 < np.mean(uncorrected < 0)
    np.testing.assert_array_equal(views(store, None).fit(TRAIN).score_samples(NEW), scores)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(detector)).score_samples(NEW), scores)


def test_a_large_drift_is_refused_for_any_of_its_rows_until_they_are_measured_anew(store):
    drifted = views(store, NoisyBackend(drift_phase=0.15)).fit(TRAIN)
    with pytest.raises(DriftError, match="drifted since training"):
        drifted.predict(NEW)
    recovered = views(store, NoisyBackend()).fit(TRAIN)
    with pytest.raises(DriftError):
        recovered.p_values(np.vstack([NEW[:50], TRAIN[:5]]))
    assert recovered.kernel_.usage.new.shots == 0
    assert np.mean(recovered.predict(OTHER) < 0) <= 0.1
    assert np.mean(views(store, None, drift="warn").fit(TRAIN).predict(NEW) < 0) > 0.1
    recovered.kernel_.since = pd.Timestamp.now("UTC").isoformat()
    assert np.mean(recovered.predict(NEW) < 0) <= 0.1


def test_a_drifted_batch_is_judged_by_its_own_rows_wherever_they_stand(store, monkeypatch):
    monkeypatch.setattr("qanom.detectors.blocks._MOST_ROWS", 256)
    drifted = views(store, NoisyBackend(drift_phase=0.15)).fit(TRAIN)
    with pytest.raises(DriftError, match="drifted since training"):
        drifted.predict(np.vstack([TRAIN, NEW]))


def test_rows_that_a_later_fit_is_given_are_a_later_batch(store):
    with pytest.raises(DriftError):
        views(store, NoisyBackend(drift_phase=0.15)).fit(TRAIN, new=NEW)


def test_rows_that_are_measured_with_the_training_rows_need_no_references(tmp_path):
    detector = views(tmp_path, NoisyBackend())
    planned = detector.plan(TRAIN, NEW).cost
    detector.fit(TRAIN, new=NEW).predict(NEW)
    assert detector.kernel_.usage.new == planned
    assert verdicts(detector) == []


def test_the_budget_counts_the_references(store):
    rows_alone = 20_000 + 500 * 3000
    detector = views(store, NoisyBackend(), max_shots=rows_alone).fit(TRAIN)
    with pytest.raises(BudgetError):
        detector.predict(NEW)
    assert not detector.kernel_.lab.store.names("records", "references-")


class Turning(NoisyBackend):
    """It drifts after some jobs."""

    steady_jobs, after = np.inf, NoisyBackend(drift_tilt=0.4)

    def run(self, job):
        self.steady_jobs -= 1
        return (self.after if self.steady_jobs < 0 else super()).run(job)


def test_a_change_in_the_middle_of_a_batch_is_not_corrected_but_refused():
    detector = views(None, backend := Turning(), batch_size=1296).fit(TRAIN)
    backend.steady_jobs = 1
    with pytest.raises(DriftError):
        detector.predict(NEW)


@pytest.mark.parametrize(
    ("protocol", "after", "verdict"),
    [
        (InversionTest(), NoisyBackend(depolarizing=0.012), "corrected"),
        (InversionTest(), Turning.after, "failed"),
        (RandomizedMeasurements(9), Turning.after, "failed"),
    ],
)
def test_fidelity_protocols_are_watched_too(protocol, after, verdict):
    kernel = QuantumKernel(protocol=protocol, backend=(backend := Turning()))
    detector = QuantumOneClassSVM(kernel, nu=0.3, n_qubits=2).fit(TRAIN[:60])
    detector.predict(NEW[:40])
    backend.steady_jobs, backend.after, detector.kernel_.drift = 0, after, "warn"
    detector.predict(OTHER[:40])
    assert sorted(verdicts(detector)) == [verdict, "steady"]


def test_from_the_command_line_to_the_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in {"train": TRAIN, "new": NEW, "other": OTHER}.items():
        pd.DataFrame(rows, columns=list("abcd")).to_csv(f"{name}.csv", index=False)

    def qanom(words):
        return CliRunner().invoke(main, words.split())

    assert qanom("run train.csv -o run --backend noisy --no-report").exit_code == 0
    assert qanom("score run other.csv -o steady.csv").exit_code == 0
    refused = qanom("score run new.csv -o late.csv --drift-phase 0.15")
    assert (
        refused.exit_code
        and "has drifted" in refused.output
        and not (tmp_path / "late.csv").exists()
    )
    anyway = qanom("score run new.csv -o late.csv --drift warn --json")
    assert json.loads(anyway.stdout)["new_shots"] == 0
    assert qanom("analyze run").exit_code == 0
    page = (tmp_path / "run" / "report.html").read_text()
    assert "2 later batches: steady in 1, p-values void in 1" in page

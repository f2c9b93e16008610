import numpy as np
import pytest
from scipy.stats import spearmanr

from qanom import make_detector
from qanom.detectors import expansion

RNG = np.random.default_rng(3)
TRAIN, NEW = RNG.normal(size=(600, 3)), RNG.normal(size=(100, 3)) * 1.7


def scores(**options):
    detector = make_detector(keep="counts", false_alarm_rate="none", settings=27, **options)
    return detector.fit(TRAIN), detector.score_samples(NEW)


@pytest.mark.parametrize(("kind", "protocol"), [("linear", "randomized"), ("nystrom", "inversion")])
def test_they_rank_rows_as_the_full_svm_does(kind, protocol):
    detector, ours = scores(detector=kind, protocol=protocol)
    assert spearmanr(ours, scores(detector="ocsvm", protocol="exact")[1]).statistic > 0.95
    assert detector.kernel_.usage.circuits <= 700 * 100
    assert (detector.predict(TRAIN) == -1).mean() == pytest.approx(0.1, abs=0.01)


def test_features_that_do_not_fit_in_memory_stream_to_the_same_model(monkeypatch):
    monkeypatch.setattr(expansion, "_STEPS", 2000)
    held = scores(detector="linear")[1]
    monkeypatch.setattr(expansion, "_KEPT_ENTRIES", 0)
    assert np.array_equal(scores(detector="linear")[1], held)


def test_nystrom_keeps_fewer_directions_under_more_shot_noise():
    ranks = [scores(detector="nystrom", shots=shots)[0].rank_ for shots in (10, 1000, 100_000)]
    assert ranks == sorted(set(ranks))

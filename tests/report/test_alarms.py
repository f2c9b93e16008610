import numpy as np
import pytest

from qanom.app.report.alarms import usual_alarms
from qanom.app.report.metrics import shot_stderr
from qanom.detectors.conformal import threshold


@pytest.mark.parametrize(("n_scores", "n_normal"), [(19, 400), (199, 2000), (999, 300)])
def test_the_usual_number_of_alarms_is_that_of_the_threshold(n_scores, n_normal):
    rng, draws = np.random.default_rng(0), 4000
    limits = [threshold(np.sort(rng.random(n_scores)), 0.05) for _ in range(draws)]
    counts = rng.binomial(n_normal, limits)
    low, high = usual_alarms(0.05, n_scores, n_normal)
    slack = 4 * np.sqrt(0.005 / draws)
    assert np.mean(counts > high) - slack < 0.005 < np.mean(counts >= high) + slack
    assert np.mean(counts < low) - slack < 0.005 < np.mean(counts <= low) + slack


def test_other_shots_cannot_turn_the_verdict_of_a_rule():
    labels, replicates = np.array([0, 1]), np.array([[0.0, 0.9], [0.0, 1.1]])
    assert shot_stderr(labels, replicates, 1.0)["recall"] > 0
    assert shot_stderr(labels, replicates, 1.0, labels > 0)["recall"] == 0

"""What holds for every registered detector."""

import inspect
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import average_precision_score
from sklearn.utils.estimator_checks import check_estimator

from qanom import QanomError, QuantumKernel, make_detector
from qanom.core.plugins import registered
from qanom.detectors import Detector

RNG = np.random.default_rng(0)
NORMAL = RNG.normal(size=(90, 3))

DEGENERATE = {
    "constant column": np.column_stack([NORMAL[:, :2], np.full(90, 7.0)]),
    "duplicated columns": NORMAL[:, [0, 0, 1]],
    "mostly identical rows": np.vstack([np.ones((80, 3)), NORMAL[:10]]),
    "all identical rows": np.ones((90, 3)),
    "heavy tails": RNG.standard_cauchy((90, 3)),
    "one column": NORMAL[:, :1],
    "five rows": NORMAL[:5],
    "tiny units": 1e-200 * NORMAL,
    "huge units": 1e200 * NORMAL,
}


@pytest.fixture(params=registered(Detector))
def detector(request):
    small = {"components": 3, "landmarks": 30, "settings": 27}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The .* does not use")
        return make_detector(detector=request.param, keep="counts", **small)


@pytest.mark.parametrize("kind", registered(Detector).values())
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_estimator_checks_pass(kind):
    check_estimator(kind(n_components=2) if "n_components" in kind().get_params() else kind())


@pytest.mark.parametrize("distance", [8, 2 * np.pi * 10, 1e6, 1e300])
def test_one_far_row_beside_a_tight_cluster_ranks_first(detector, distance):
    rows = np.vstack([NORMAL[60:] / 2, np.full((1, 3), distance)])
    detector.fit(NORMAL[:60])
    assert average_precision_score(np.arange(31) == 30, -detector.decision_function(rows)) == 1
    assert detector.predict(rows)[-1] == -1


def test_a_rows_score_does_not_depend_on_its_company(detector):
    together = clone(detector).fit(NORMAL[:60]).score_samples(NORMAL[60:])
    fresh = pickle.loads(pickle.dumps(detector)).fit(NORMAL[:60])
    assert [fresh.score_samples(row[None])[0] for row in NORMAL[:85:-1]] == list(together[:25:-1])


def test_a_pickle_and_a_clone_give_the_same_scores(detector):
    expected = detector.fit(NORMAL[:60]).decision_function(NORMAL[60:])
    for copy in (pickle.loads(pickle.dumps(detector)), clone(detector).fit(NORMAL[:60])):
        before = copy.kernel_.usage.new_circuits
        assert np.array_equal(copy.decision_function(NORMAL[60:]), expected)
        assert copy.kernel_.usage.new_circuits == before


@pytest.mark.parametrize("case", DEGENERATE)
def test_degenerate_data_gives_finite_scores_and_few_alarms(detector, case):
    rows = DEGENERATE[case]
    detector.fit(rows)
    assert np.isfinite(detector.score_samples(rows)).all()
    assert (detector.predict(rows) == -1).mean() <= 0.4


@pytest.mark.parametrize("nu", [1e-9, 1.0])
def test_the_ends_of_nus_range_work(detector, nu):
    detector.set_params(nu=nu, false_alarm_rate=None).fit(NORMAL)
    centre, far = detector.score_samples([[0, 0, 0], [9, 9, -9]])
    assert centre > far


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"nu": 0}, "nu must"),
        ({"false_alarm_rate": 1}, "false_alarm_rate"),
        ({"n_qubits": 0}, "qubits"),
        ({"preprocessing": "magic"}, "preprocessing"),
        ({"kernel": QuantumKernel(max_shots=-1)}, "max_shots"),
    ],
)
def test_bad_settings_are_refused(detector, settings, message):
    with pytest.raises(QanomError, match=message):
        detector.set_params(**settings).fit(NORMAL)


@pytest.mark.parametrize("reading", [{"categorical": ["mode"]}, {"ignore": ["mode"], "window": 5}])
def test_transform_reads_a_frame_as_fit_does(detector, reading):
    frame = pd.DataFrame(NORMAL, columns=list("abc")).assign(mode=["day", "night"] * 45)
    assert len(detector.set_columns(**reading).fit(frame[:60]).transform(frame[60:])) == 30


def test_it_keeps_the_positions_of_its_first_parameters(detector):
    parameters = inspect.signature(type(detector)).parameters.values()
    positional = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
    assert positional == ["kernel", "nu", "n_qubits"]


def test_training_for_tells_the_training_rows_from_new_ones(detector):
    detector.fit(NORMAL[:60])
    batches = NORMAL[:60], NORMAL[:5], NORMAL[[0, 0]], NORMAL[55:65]
    assert list(map(detector.training_for, batches)) == ["unlabelled"] * 2 + ["clean"] * 2

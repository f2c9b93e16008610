import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import OneClassSVM

from qanom import IQPFeatureMap, QuantumKernel, QuantumOneClassSVM

RNG = np.random.default_rng(1)
TRAIN, NEW = RNG.normal(size=(200, 3)), RNG.normal(size=(5, 3)) * 2


def plain(protocol="inversion", store=None, **settings):
    kernel = QuantumKernel(IQPFeatureMap(scale=0.3), protocol, store=store, keep="counts")
    return QuantumOneClassSVM(kernel, preprocessing="none", false_alarm_rate=None, **settings)


def test_it_is_scikit_learns_svm_on_the_kernel():
    detector = plain("exact", nu=0.2).fit(TRAIN)
    reference = OneClassSVM(kernel=detector.kernel, nu=0.2, tol=1e-6).fit(TRAIN)
    expected = reference.decision_function(NEW) / reference.dual_coef_.sum()
    assert np.allclose(detector.decision_function(NEW), expected, rtol=0, atol=1e-6)


def test_new_rows_meet_the_support_vectors_only():
    detector = plain().fit(TRAIN)
    assert detector.kernel_.usage.circuits == 200 * 199 // 2
    scores = detector.score_samples(NEW)
    assert detector.kernel_.usage.circuits == 200 * 199 // 2 + 5 * len(detector.support_)
    assert len(detector.support_) < 100
    assert np.allclose(
        plain(all_pairs=True).fit(TRAIN).score_samples(NEW), scores, rtol=0, atol=1e-12
    )


def test_other_values_of_nu_need_no_new_training_circuit():
    detector = plain().fit(TRAIN)
    sizes = [len(detector.support_)]
    for nu in (0.3, 0.6):
        assert detector.set_params(nu=nu).fit(TRAIN).kernel_.usage.new_circuits == 0
        sizes.append(len(detector.support_))
    assert sizes == sorted(set(sizes))


def test_a_saved_detector_scores_alike_in_a_new_process(tmp_path):
    detector = plain(store=tmp_path / "run").fit(TRAIN[:60])
    (tmp_path / "saved").write_bytes(pickle.dumps((detector, TRAIN[:60], NEW)))
    code = """
import pickle, sklearn.base
detector, train, new = pickle.load(open("saved", "rb"))
refitted = sklearn.base.clone(detector).fit(train)
assert refitted.kernel_.usage.new_circuits == 0
pickle.dump([d.score_samples(new) for d in (detector, refitted)], open("scores", "wb"))
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    for scores in pickle.loads((tmp_path / "scores").read_bytes()):
        assert np.array_equal(scores, detector.score_samples(NEW))


def test_every_setting_of_a_grid_search_changes_the_model(tmp_path):
    pipeline = make_pipeline(StandardScaler(), plain(store=tmp_path / "run"))
    grid = {
        "quantumoneclasssvm__kernel__feature_map__scale": [0.1, 0.4],
        "quantumoneclasssvm__nu": [0.1, 0.5],
    }
    search = GridSearchCV(
        pipeline,
        grid,
        scoring=lambda model, rows, y=None: model.score_samples(rows).mean(),
        cv=PredefinedSplit([-1] * 40 + [0] * 10),
        n_jobs=2,
        error_score="raise",
    ).fit(TRAIN[:50])
    assert len(set(search.cv_results_["mean_test_score"])) == 4


def test_a_data_frames_columns_are_matched_by_name():
    detector = plain("exact").fit(pd.DataFrame(TRAIN, columns=["a", "b", "c"]))
    frame = pd.DataFrame(NEW, columns=["a", "b", "c"])
    shuffled = frame[["c", "a", "b"]].rename(columns=str.upper)
    assert np.array_equal(detector.score_samples(shuffled), detector.score_samples(frame))
    with pytest.raises(ValueError, match="'c'"):
        detector.score_samples(frame[["a", "b"]])


def test_resampled_scores_spread_as_repeated_measurements_do():
    detector = plain().fit(TRAIN[:60])
    predicted = detector.resample_scores(NEW, 200).std(axis=0)
    repeats = []
    for seed in range(200):
        detector.kernel_.set_params(random_state=seed)
        repeats.append(detector.score_samples(NEW))
    # Each of the two deviations has a relative error of 1 / √400.
    assert np.allclose(predicted / np.std(repeats, axis=0), 1, atol=4 * np.sqrt(2 / 400))

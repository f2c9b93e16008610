"""The paper's fraud splits of 500 training rows, and its synthetic data."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, f1_score

from qanom import make_detector
from qanom.app.datasets import load_split
from qanom.core.spec import Data
from tests.conftest import ROOT


@pytest.fixture(scope="module")
def splits(shared_data):
    stored = dict(np.load(shared_data / "creditcard_paper_splits.npz"))
    train, test = (
        np.searchsorted(stored["rows"], stored[name]) for name in ("train_500", "test_500")
    )
    return list(zip(stored["V"][train], stored["V"][test], stored["label"][test], strict=True))


def evaluate(splits, spec=None):
    rows = []
    for seed, (train, test, labels) in enumerate(splits):
        detector = make_detector(spec and ROOT / "protocols" / spec, seed=seed, keep="counts")
        normality = detector.fit(train).decision_function(test)
        precisions = [average_precision_score(labels, sign * normality) for sign in (-1, 1)]
        rows.append([*precisions, f1_score(labels, normality < 0), detector.kernel_.usage.shots])
    return pd.DataFrame(rows, columns=["ap", "ap_as_published", "f1", "shots"])


def test_the_rbf_baseline_gives_the_published_values(splits, shared_data):
    published = pd.read_csv(shared_data / "paper_published_per_seed.csv")
    published = published.query("dataset == 'creditcard' and n_train == 500 and qubits == 6")
    expected = published[published["method"] == "rbf"].sort_values("seed")
    ours, columns = evaluate(splits, "paper-rbf.toml"), ["ap_as_published", "f1"]
    assert np.allclose(ours[columns], expected[columns], rtol=0, atol=1e-3)
    assert ours["ap"].mean() == pytest.approx(0.481, abs=1e-3)


def test_the_inversion_test_gives_the_papers_means(splits):
    means = evaluate(splits, "paper-inversion.toml").mean()
    assert [means["ap"], means["f1"]] == pytest.approx([0.448, 0.42], abs=0.03)


def test_the_default_detector_does_better_on_a_fiftieth_of_the_shots(splits):
    ours = evaluate(splits)
    assert ours["ap"].mean() >= 0.70
    assert ours["shots"].max() <= 3.7e6


def test_the_default_detector_separates_the_synthetic_data():
    made = [load_split(Data(table="synthetic"), seed) for seed in range(3)]
    assert (
        evaluate([(s.train.features, s.test.features, s.test.labels) for s in made])["ap"].mean()
        >= 0.95
    )

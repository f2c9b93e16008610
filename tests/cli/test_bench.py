"""The control, the baselines and their tuning, and what a study finds."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from qanom import QuantumKernel, QuantumOneClassSVM, make_detector, open_run
from qanom.app.report import baselines
from qanom.app.report.control import control_scores
from qanom.app.studies.validation import validation_rows

LOF = "sklearn.neighbors:LocalOutlierFactor"
JOB = "rows.csv --label bad --train-size 120 --qubits 3 --components 1"
SPEC = """
seeds = 3
{top}
[datasets.rows]
table = "rows.csv"
label = "bad"
train_size = 120
[[grid]]
qubits = 3
components = 1
{grid}
"""


class LikePyOD:
    """Its scores rise with an anomaly."""

    def fit(self, X):
        self.decision_scores_ = self.decision_function(X)
        return self

    def decision_function(self, X):
        return (X**2).sum(axis=1)


@pytest.fixture
def rows(qanom):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(270, 3)), columns=list("abc")).assign(bad=0)
    frame.iloc[::9, :3] *= 3
    frame.loc[::9, "bad"] = 1
    frame.to_csv("rows.csv", index=False)


def studied(qanom, top="", grid="", flags=""):
    Path("s.toml").write_text(SPEC.format(top=top, grid=grid))
    found = qanom(f"study s.toml -o study {flags}")
    return found["findings"][0], pd.read_csv("study/results.csv")


def test_a_report_has_the_control_and_a_users_own_baselines(qanom, rows):
    summary = qanom(f"run {JOB} --baseline {LOF} --baseline {__name__}:LikePyOD -o run")
    found = {row["detector"]: row["average_precision"] for row in summary["baselines"]}
    split = open_run("run").split
    scaler = StandardScaler().fit(split.train.features)
    train, test = map(scaler.transform, (split.train.features, split.test.features))
    for name, score in {
        LOF: -LocalOutlierFactor(novelty=True).fit(train).score_samples(test),
        f"{__name__}:LikePyOD": (test**2).sum(axis=1),
    }.items():
        assert found[name] == pytest.approx(average_precision_score(split.test.labels, score))
    assert {"No circuit", "Gaussian mixture"} <= found.keys()
    assert "The circuit changes average precision by" in Path("run/report.html").read_text()
    # A run never has code imported by naming it.
    assert LOF not in json.dumps(qanom("analyze run")["baselines"])


@pytest.mark.parametrize(
    "name, words",
    [
        ("sklearn.svm:SVC", "It needs fit(X) without labels"),
        ("sklearn.preprocessing:StandardScaler", "does not fit"),
        ("no_such_module:Thing", "no_such_module"),
    ],
)
def test_a_baseline_that_does_not_fit_is_refused_before_any_circuit(qanom, rows, name, words):
    assert words in qanom.refuses(f"run {JOB} --baseline {name} -o run")
    Path("s.toml").write_text(SPEC.format(top="", grid=""))
    assert words in qanom.refuses(f"study s.toml --baseline {name} -o study")
    assert not list(Path().glob("**/segments/*"))


def test_the_control_is_the_same_svm_on_a_gaussian_kernel_of_the_angles(qanom, rows):
    from sklearn.svm import OneClassSVM

    qanom(f"run {JOB} --no-report -o run")
    split = open_run("run").split
    detector = QuantumOneClassSVM(QuantumKernel(protocol="exact")).fit(split.train.features)
    turn = detector.kernel_.feature_map.sensitivity()
    train = turn * detector.angles(split.train.features[detector.training_rows_])
    svm = OneClassSVM(nu=0.1, kernel="precomputed", tol=1e-9)
    svm.fit(np.exp(-cdist(train, train, "sqeuclidean") / 4))
    test = np.exp(-cdist(turn * detector.angles(split.test.features), train, "sqeuclidean") / 4)
    assert np.corrcoef(control_scores(detector, split), -svm.score_samples(test))[0, 1] > 0.9999


def test_a_tuned_study_chooses_on_rows_that_it_does_not_report(qanom, rows, monkeypatch):
    tried, neighbours = [], baselines.Columns.neighbours

    def counted(columns, count):
        tried.append(count)
        return neighbours(columns, count)

    name = "Nearest neighbours, tuned"
    monkeypatch.setitem(baselines._TUNED, name, (counted, baselines._TUNED[name][1]))
    finding, table = studied(qanom, "tune = true", "layers = [1, 2, 3]")
    assert len(tried) == 3 * 3  # seeds, and as many trials as the grid has cells
    assert set(baselines.TUNED_BASELINES) <= set(table["model"])
    cells = table[~table["baseline"]]
    assert (cells.groupby("seed")["chosen"].sum() == 1).all()
    assert finding.keys() == {"on", "beats_classical", "circuit_matters", "concentrated"}
    for cell in cells.itertuples():
        scores = pd.read_csv(Path("study", cell.scores))
        labels = pd.read_csv("rows.csv")["bad"][scores["row"]].to_numpy()
        whole = average_precision_score(labels, scores["score"])
        assert cell.average_precision != pytest.approx(whole, abs=1e-9)
    text = Path("study/report.html").read_text()
    assert text.index("circuit matter") < text.index("along")


def test_validation_rows_are_a_third_of_each_class_in_any_order():
    keys, labels = np.arange(90, dtype=np.uint64), np.arange(90) % 10 == 0
    chosen, order = validation_rows(keys, labels), np.random.default_rng(0).permutation(90)
    assert (chosen.sum(), chosen[labels].sum()) == (30, 3)
    assert (validation_rows(keys[order], labels[order]) == chosen[order]).all()


def test_a_kernel_that_is_all_shot_noise_is_marked(qanom, rows):
    grid = 'detector = "ocsvm"\nshots = 1000\nbackend = "noisy"\nmitigation = "none"\n'
    grid += 'protocol = "inversion"\nkeep = "counts"\ndepolarizing = [0.001, 0.9]'
    _, table = studied(qanom, grid=grid, flags="--seeds 1")
    ratio = table[~table["baseline"]].set_index("depolarizing")["concentration"]
    assert ratio[0.001] > 4 and ratio[0.9] < 1.3
    assert "1 of 2 cells are noise" in Path("study/report.html").read_text()
    assert Path("study/along-depolarizing.pdf").stat().st_size


def test_transform_gives_what_was_measured_for_the_scores():
    X = np.random.default_rng(0).normal(size=(90, 4))
    views = make_detector(qubits=4, components=2).fit(X[:80], new=X[80:])
    spent, features = views.kernel_.usage.new.shots, views.transform(X[80:])
    assert views.kernel_.usage.new.shots == spent
    exact = make_detector(qubits=4, components=2, shots=100_000).fit(X[:80]).transform(X[80:])
    assert features.shape == (10, 2 * 4 * 2) and np.abs(features - exact).max() < 5 / np.sqrt(250)

    svm = make_detector(detector="ocsvm", protocol="exact", qubits=3).fit(X[:80])
    references = svm.angles(X[svm.measured_blocks()[0].reference])
    assert np.allclose(svm.transform(X[80:]), svm.kernel_(svm.angles(X[80:]), references))


@pytest.mark.parametrize("name", ["views", "bagging", "nystrom", "block-basis", "linear", "rbf"])
def test_a_detector_is_a_step_in_a_pipeline(name):
    X = np.random.default_rng(0).normal(size=(120, 4))
    pipeline = make_pipeline(
        make_detector(detector=name, qubits=3), LocalOutlierFactor(novelty=True)
    )
    far = pipeline.fit(X[:100]).score_samples(np.vstack([X[100:], 3 + X[100:]]))
    assert average_precision_score(np.arange(40) >= 20, -far) > 0.8


@pytest.mark.parametrize("top", ["", "tune = true"])
def test_a_classical_model_of_the_grid_is_a_rival_and_never_the_leader(qanom, rows, top):
    grid = 'detector = ["ocsvm", "rbf"]\nprotocol = "inversion"\nshots = 1'
    finding, table = studied(qanom, top, grid)
    cells = table[~table["baseline"]].groupby("detector")
    assert cells["average_precision"].mean().idxmax() == "rbf"
    assert cells["chosen"].sum()["rbf"] == 0
    assert finding["beats_classical"] != "Yes" and finding["concentrated"] == "Yes"
    assert "rbf" not in set(table.loc[table["control_of"].notna(), "detector"])

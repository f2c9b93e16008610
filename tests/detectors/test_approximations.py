import numpy as np
import pytest
import xarray
from click.testing import CliRunner
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV

from qanom import (
    BlockBasisOneClassSVM,
    IQPFeatureMap,
    JoinedViews,
    NystromOneClassSVM,
    QuantumKernel,
    QuantumOneClassSVM,
)
from qanom.cli import main
from qanom.detectors.landmarks import disc_coreset
from qanom.tables import read_table

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(240, 3)), RNG.normal(0, 1.5, (60, 3))

KINDS = {
    "kmeans": lambda *a, **k: NystromOneClassSVM(*a, landmark_rule="kmeans", **k),
    "disc": lambda *a, **k: NystromOneClassSVM(*a, landmark_rule="disc", **k),
    "block-basis": BlockBasisOneClassSVM,
}
every = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


@every
def test_one_planned_round_holds_all_that_is_measured(kind, tmp_path):
    def detector(backend):
        return kind(QuantumKernel(backend=backend, store=tmp_path, keep="counts"), n_landmarks=20)

    rounds = detector("statevector").plan(X, NEW)
    scores = (fitted := detector("statevector").fit(X, new=NEW)).score_samples(NEW)
    assert (rounds.count, rounds.cost.circuits) == (1, fitted.kernel_.usage.new_circuits)
    assert rounds.cost.circuits <= 300 * 20 + 60 * 59 // 2
    assert np.array_equal(detector(None).fit(X).score_samples(NEW), scores)


@every
def test_on_an_exact_kernel_they_rank_rows_as_the_full_svm(kind):
    kernel = QuantumKernel(protocol="exact")
    full, ours = (k(kernel, nu=0.3).fit(X).score_samples(NEW) for k in (QuantumOneClassSVM, kind))
    assert spearmanr(full, ours).statistic > 0.98


def test_block_bases_reach_a_rank_that_nystrom_cannot_for_as_many_circuits_a_row():
    rows = np.repeat([[-1.0, -1], [-1, 1], [1, -1], [1, 1]], 60, axis=0) + 0.2 * X[:, :2]
    detector = BlockBasisOneClassSVM(QuantumKernel(protocol="exact"), n_landmarks=8).fit(rows)
    assert len(detector.ranks_) == 4 and detector.ranks_.sum() > 8


def test_kmeans_landmarks_are_the_means_of_their_rows():
    detector = NystromOneClassSVM(n_landmarks=5, landmark_rule="kmeans").fit(X)
    angles, centres = detector.angles(X[detector.training_rows_]), detector.landmark_angles_
    nearest = cdist(angles, centres).argmin(axis=1)
    np.testing.assert_allclose([angles[nearest == c].mean(0) for c in range(5)], centres, atol=0.01)


def test_disc_draws_a_rare_far_group_far_more_often_than_its_share():
    rows = np.vstack([RNG.normal(0, 0.1, (990, 2)), RNG.normal(9, 0.1, (10, 2))])
    coreset = disc_coreset(rows, np.arange(5), 5, np.random.default_rng(0))
    # An even draw of a tenth would hold one of them.
    assert len(coreset) == 100 and (coreset[:, 0] > 5).sum() >= 8


def test_on_fraud_they_match_the_full_svm_on_a_third_of_its_circuits(shared_data):
    path = shared_data / "creditcard_subset.csv"
    table = read_table(path, label="Class", ignore=["Time", "Amount"])
    normal, frauds = (RNG.permutation(np.flatnonzero(table.labels == c)) for c in (0, 1))
    test, found = np.append(normal[2000:3900], frauds[:100]), []
    for kind in (QuantumOneClassSVM, KINDS["disc"], BlockBasisOneClassSVM):
        detector = kind(QuantumKernel(keep="counts")).fit(table.features[normal[:2000]])
        score = -detector.score_samples(table.features[test])
        found.append((average_precision_score(table.labels[test], score), detector.kernel_.usage))
    for precision, usage in found[1:]:
        assert precision > found[0][0] - 0.02 and usage.circuits < 0.35 * found[0][1].circuits


def test_a_search_without_labels_passes_over_kernels_that_see_nothing():
    kernel = QuantumKernel(IQPFeatureMap(), keep="counts")
    grid = {"kernel__feature_map__scale": [1e-4, 0.3, 300.0]}
    detector = JoinedViews(kernel, preprocessing="none", training="clean", false_alarm_rate=None)
    search = GridSearchCV(detector, grid, cv=2).fit(X[:120, :2] @ [[1, 1], [0, 0.3]])
    scores = search.cv_results_["mean_test_score"]
    assert scores[1] > 0.65 and np.allclose(scores[[0, 2]], 0.5, atol=0.1)


def test_the_kernel_among_block_basis_rows_can_be_exported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", X)
    for line in (
        "run rows.npy --detector block-basis --landmarks 8 --no-report -o run",
        "export run --what kernel -o kernel.h5",
    ):
        assert CliRunner().invoke(main, line.split()).exit_code == 0
    assert xarray.load_dataset("kernel.h5")["value"].shape == (24, 24)


@pytest.mark.parametrize("protocol", ["exact", "projected"])
def test_block_basis_transforms_rows_of_several_clusters_each_as_if_alone(protocol):
    detector = BlockBasisOneClassSVM(QuantumKernel(protocol=protocol), n_landmarks=8).fit(X)
    alone = [detector.transform(row[None])[0] for row in NEW]
    assert len(detector.centers_) == 4
    np.testing.assert_allclose(detector.transform(NEW), alone, atol=1e-12)

"""`max_shots` is never exceeded."""

import gc
import pickle
import warnings
from collections import Counter

import cirq
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from qanom import QuantumKernel, QuantumOneClassSVM
from qanom.backends.sampler import SamplerBackend
from qanom.errors import BudgetError
from qanom.lab import ledger
from qanom.lab.experiment import Experiment
from qanom.lab.ledger import StoredLedger
from qanom.store import FolderStore
from tests.acquisition.lab import Service, files, kernel, rows

X = rows(5)


@pytest.fixture(params=["store", "no store"])
def store(request, tmp_path):
    return tmp_path / "run" if request.param == "store" else None


@pytest.mark.parametrize(("limit", "message"), [(None, "may cost"), (0, "1,500"), (1499, "1,500")])
def test_a_job_beyond_the_limit_sends_nothing_and_makes_no_folder(tmp_path, store, limit, message):
    service = Service()
    with pytest.raises(BudgetError, match=message):
        kernel(store, service, max_shots=limit, batch_size=1)(X)
    assert service.calls == 0 and not list(tmp_path.iterdir())


def test_the_limit_covers_all_calls_clones_and_pickles(store):
    service = Service()
    original = kernel(store, service, max_shots=2000)
    copies = [clone(original), pickle.loads(pickle.dumps(original))]
    original(X)
    for spender in (original, *copies):
        with pytest.raises(BudgetError, match="1,500 of the 2,000"):
            spender(rows(3, seed=1))
    copies[0](X)
    assert service.shots == 1500


def test_stored_shots_need_no_budget(tmp_path):
    whole = kernel(tmp_path, Service())(X)
    np.testing.assert_array_equal(kernel(tmp_path, Service(), max_shots=None)(X), whole)


def test_calibrations_count_towards_the_limit(store, monkeypatch):
    monkeypatch.setattr("qanom.lab.schedule._SHOTS_BETWEEN", 500)
    service = Service()
    backend = SamplerBackend(service, calibrates=True, max_circuits=5)
    with pytest.raises(BudgetError, match="61,700"):
        kernel(store, backend, max_shots=61_699)(X)
    assert service.shots == 0
    kernel(store, backend, max_shots=61_700, mitigation="readout")(X)
    assert service.shots == 200 + 3 * (20_000 + 500)  # the check of bit order comes first


def test_a_job_that_is_both_stored_and_pending_counts_once(tmp_path, monkeypatch):
    monkeypatch.setattr(FolderStore, "finish", lambda store, name: None)
    kernel(tmp_path, Service())(X)
    assert len(files(tmp_path, "pending")) == 1
    assert StoredLedger(FolderStore(tmp_path)).spent().shots == 1500


def test_a_grid_search_on_two_workers_stays_within_the_limit(tmp_path, store):
    bill, data, everything = tmp_path / "bill", rows(8), [(np.arange(8),) * 2]
    paid = kernel(store, Service(bill=bill), max_shots=8000)
    search = GridSearchCV(
        QuantumOneClassSVM(paid, false_alarm_rate=None),
        {"kernel__feature_map__scale": [0.3, 0.5, 0.7, 0.9]},
        scoring=lambda detector, X: detector.offset_,
        cv=everything,
        n_jobs=2,
        refit=False,
    )
    with warnings.catch_warnings(action="ignore"):
        search.fit(data)
    # Each fit takes 36 circuits, so two of the four are affordable.
    assert 3600 <= sum(map(int, bill.read_text().split())) <= 8000
    assert np.isnan(search.cv_results_["mean_test_score"]).sum() >= 2


def test_a_clone_on_another_backend_shares_the_budget():
    rows = np.random.default_rng(0).normal(size=(3, 2))
    kernel = QuantumKernel(protocol="inversion", max_shots=3000)
    kernel(rows)
    with pytest.raises(BudgetError, match="3,000 of the 3,000"):
        clone(kernel).set_params(backend=cirq.Simulator())(rows)


def test_copies_that_outlive_the_kernel_still_share_its_limit():
    original = kernel(None, Service(), max_shots=2500, batch_size=1)
    original(X)
    one, other = (pickle.loads(pickle.dumps(original)) for _ in range(2))
    del original
    gc.collect()
    one(rows(3, seed=1))
    with pytest.raises(BudgetError, match="2,100 of the 2,500"):
        other(rows(3, seed=2))


def test_the_work_for_one_job_does_not_grow_with_the_jobs_before_it(store, monkeypatch):
    calls = Counter()

    def counted(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: calls.update([name]) or function(*args))

    counted(ledger, "charge_of")
    counted(FolderStore, "_manifest")
    counted(Experiment, "setting_values")
    kernel(store, service := Service(), batch_size=1)(rows(10))
    assert service.calls == 55
    assert calls["charge_of"] <= 2 * 55
    assert calls["_manifest"] < 55 and calls["setting_values"] < 10

"""`since` on a seeded simulator."""

import numpy as np
import pytest

from qanom.errors import QanomError
from qanom.protocols import InversionTest, ProjectedKernel
from qanom.store.folder import now
from tests.acquisition.lab import kernel, rows

X = rows(6)


@pytest.mark.parametrize("keep", ["bitstrings", "counts"])
@pytest.mark.parametrize("backend", ["statevector", "noisy"])
def test_fresh_shots_are_new_ones_and_the_same_in_every_rerun(backend, keep, tmp_path):
    def three_times(store):
        found = []
        for since in (lambda: None, now, now):
            taker = kernel(store, backend, ProjectedKernel(4000), keep=keep, since=since())
            found.append(taker.coordinates(X))
            assert taker.usage.circuits == 18 + 2 * (backend == "noisy")
            assert taker.usage.new.circuits >= 18
            stored = kernel(store, None, ProjectedKernel(4000), since=taker.since)
            np.testing.assert_array_equal(stored.coordinates(X), found[-1])
        return np.array(found)

    (first, variance), (second, _), (third, _) = found = three_times(tmp_path / "one")
    np.testing.assert_array_equal(three_times(tmp_path / "other"), found)
    plain = kernel(tmp_path / "one", None, ProjectedKernel(4000))
    np.testing.assert_array_equal(plain.coordinates(X)[0], first)
    # Independent draws differ by a chi-square of 36 terms, whose mean has an error of 0.24.
    for one, other in ((first, second), (second, third)):
        assert np.mean((one - other) ** 2 / (2 * variance)) == pytest.approx(1, abs=0.7)


def test_more_shots_after_fresh_ones_equal_a_run_without_them(tmp_path):
    kernel(tmp_path)(X)
    kernel(tmp_path, since=now())(X)
    more = kernel(tmp_path, protocol=InversionTest(300))
    np.testing.assert_array_equal(more(X), kernel(protocol=InversionTest(300))(X))
    assert more.usage.new.shots == 15 * 100


def test_a_time_to_come_is_refused_before_any_shot(tmp_path):
    with pytest.raises(QanomError, match="yet to come"):
        kernel(tmp_path / "run", since="2999-01-01")(X)
    assert not (tmp_path / "run").exists()

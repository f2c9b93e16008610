"""A filled cell is no evidence. Nearest neighbours judge that here, apart from any detector."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from qanom.app.datasets import load_split
from qanom.core.spec import Data
from qanom.errors import QanomError
from qanom.tables import read_table

N = 500
# Of a share near 0.05 or 0.1, with N rows to calibrate and N to score: three standard deviations.
TOLERANCE = 3 * np.sqrt(2 * 0.1 * 0.9 / N)


def rows(kind, n=2 * N):
    rng = np.random.RandomState(1)
    noise = rng.randn(n, 8)
    return {
        "independent": noise,
        "correlated": rng.randn(n, 2) @ rng.randn(2, 8) + 0.1 * noise,
        "modes": 10 * rng.randn(3, 8)[rng.randint(3, size=n)] + noise,
        "skewed": np.exp(noise),
    }[kind]


def filled(train, new):
    train = read_table(pd.DataFrame(train), missing="fill")
    return train.features, read_table(pd.DataFrame(new), missing="fill", like=train).features


def p_values(train, new):
    train, new = filled(train, new)
    usual = np.sort(cdist(train, train))[:, 1:4].sum(axis=1)
    return (usual >= np.sort(cdist(new, train))[:, :3].sum(axis=1, keepdims=True)).mean(axis=1)


@pytest.mark.parametrize("kind", ["independent", "correlated", "modes", "skewed"])
@pytest.mark.parametrize("n_gaps", [1, 3, 7])
def test_filled_rows_are_neither_flagged_nor_the_most_normal(kind, n_gaps):
    train, new = np.split(rows(kind), 2)
    gaps = np.random.RandomState(2).rand(N, 8).argsort() < n_gaps
    p = p_values(train, np.where(gaps, np.nan, new))
    assert (p < 0.05).mean() <= 0.05 + TOLERANCE and (p > 0.9).mean() <= 0.1 + TOLERANCE


@pytest.mark.parametrize("kind", ["independent", "correlated", "modes"])
def test_a_slow_sensors_readings_do_not_stand_out_and_its_faults_do(kind):
    train, new = np.split(rows(kind), 2)
    train[np.arange(N) % 10 > 0, -1] = np.nan
    assert (p_values(train, new) < 0.05).mean() <= 0.05 + TOLERANCE
    new[:, -1] += 8 * new[:, -1].std()
    assert (p_values(train, new) < 0.05).mean() > 0.95


def test_a_fault_in_a_known_cell_is_found_and_not_copied():
    train, new = np.split(rows("correlated"), 2)
    new[:, 0], new[:, 1:4] = 8 * train[:, 0].std(), np.nan
    assert (p_values(train, new) < 0.05).all()
    train[np.arange(N) % 10 > 0, -1], train[0, -1] = np.nan, 1000
    assert (abs(filled(train, new)[0][1:, -1]) < 20).all()


def test_a_close_tie_between_two_columns_and_whole_numbers_are_kept():
    table = rows("independent")
    table[:, 1], table[:, 2] = table[:, 0] + 0.05 * table[:, 1], table[:, 2] > 1
    train, new = np.split(table, 2)
    new[:, 1:3] = np.nan
    result = filled(train, new)[1]
    assert 0.03 < np.median(abs(result[:, 1] - result[:, 0])) * 1.48 < 0.1
    assert set(result[:, 2]) == {0, 1}


@settings(max_examples=15, deadline=None)
@given(st.integers(0, 999), st.integers(2, 60), st.sampled_from([1e-200, 1, 1e200]))
def test_a_row_is_filled_alike_in_any_order_and_company(seed, n, unit):
    rng = np.random.RandomState(seed)
    table = np.where(rng.rand(n + 20, 4) < 0.4, np.nan, unit * rng.randn(n + 20, 4).round(1))
    table[0] = unit
    train, new = table[:n], table[n:]
    together = filled(train, new)[1]
    assert np.isfinite(together).all()
    assert np.array_equal(together[~np.isnan(new)], new[~np.isnan(new)])
    assert np.array_equal(filled(train[::-1], new[:4:-1])[1], together[:4:-1])


def test_only_the_training_rows_fill(tmp_path):
    frame = pd.DataFrame(rows("independent", 200)[:, :2], columns=["a", "b"])
    frame = frame.assign(step=range(200), label=0, b=frame["b"].mask(frame.index % 3 == 0))

    def split(table):
        table.to_csv(tmp_path / "log.csv", index=False)
        return load_split(Data(table=tmp_path / "log.csv", label="label", missing="fill"), 0)

    before, after = split(frame), split(frame.assign(b=frame["b"] + 50 * (frame.index >= 140)))
    assert np.array_equal(before.train.features, after.train.features)
    gaps = before.test.filled
    assert np.array_equal(before.test.features[gaps], after.test.features[gaps])
    assert before.test.filled_columns()[:4].tolist() == ["", "b", "", ""]
    with pytest.raises(QanomError, match="No training row has a number in 'b'"):
        split(frame.assign(b=frame["b"].mask(frame.index < 140)))

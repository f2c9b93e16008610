from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import sklearn.datasets

from qanom import QanomError
from qanom.app.datasets import load_split
from qanom.core.spec import Data


@pytest.fixture
def table(tmp_path):
    frame = pd.DataFrame({"a": np.arange(100.0) / 3, "Class": np.arange(100) % 10 == 0})
    frame.to_csv(tmp_path / "all.csv", index=False)
    frame.drop(columns="Class").to_csv(tmp_path / "bare.csv", index=False)
    return str(tmp_path / "all.csv")


def test_training_rows_are_normal_and_never_scored(table):
    split = load_split(Data(table=table, label="Class"), 0)
    assert (len(split.train), split.train.labels.sum(), split.test.labels.sum()) == (63, 0, 10)
    assert sorted([*split.train.rows, *split.test.rows]) == list(range(100))
    assert not np.array_equal(
        load_split(Data(table=table, label="Class"), 1).test.rows, split.test.rows
    )


def test_a_test_sample_keeps_the_share_of_anomalies(table):
    test = load_split(Data(table=table, label="Class", train_size=30, test_size=20), 0).test
    assert (len(test), test.labels.sum()) == (20, 2)


def test_a_training_table_needs_no_label_column(table):
    split = load_split(
        Data(table=table.replace("all.csv", "bare.csv"), test=table, label="Class"), 0
    )
    assert (split.shape, split.test.labels.sum()) == ((100, 100, 1), 10)


def test_the_embedded_data_sets_have_their_documented_sizes():
    assert load_split(Data(), 0).shape == (250, 129, 30)
    synthetic = load_split(Data(table="synthetic"), 0)
    assert (synthetic.shape, synthetic.test.labels.sum()) == ((500, 125, 2), 39)


def test_openmls_fraud_table_has_text_labels_and_no_time(monkeypatch):
    labels = pd.Categorical(["0"] * 9 + ["1"])
    frame = pd.DataFrame({"V1": np.arange(10) / 7, "Amount": 5.5, "Class": labels})
    monkeypatch.setattr(sklearn.datasets, "fetch_openml", lambda **_: SimpleNamespace(frame=frame))
    split = load_split(Data(table="fraud", ignore=("Time", "Amount")), 0)
    assert (split.train.schema.columns, split.test.labels.sum()) == (("V1",), 1)


def test_without_a_network_the_file_is_asked_for(monkeypatch):
    def offline(**_):
        raise OSError("no route")

    monkeypatch.setattr(sklearn.datasets, "fetch_openml", offline)
    with pytest.raises(QanomError, match="as a file"):
        load_split(Data(table="fraud"), 0)


def test_a_training_table_may_hold_the_normal_label_only(tmp_path):
    (tmp_path / "train.csv").write_text("a,state\n1.5,ok\n2.5,ok\n")
    (tmp_path / "test.csv").write_text("a,state\n1.5,ok\n9.5,leak\n")
    data = {"table": tmp_path / "train.csv", "test": tmp_path / "test.csv", "label": "state"}
    split = load_split(Data(**data, anomaly_value="leak"), 0)
    assert (split.shape, split.test.labels.tolist()) == ((2, 2, 1), [0, 1])
    with pytest.raises(QanomError, match="No row has 'leek'"):
        load_split(Data(**data, anomaly_value="leek"), 0)
    with pytest.raises(QanomError, match="--anomaly-value"):
        load_split(Data(**data), 0)

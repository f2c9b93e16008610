import numpy as np
import pytest

from qanom.errors import QanomError


def labelled(*labels):
    return "x;label\n" + "".join(f"{i}.5;{label}\n" for i, label in enumerate(labels))


@pytest.mark.parametrize(
    ("normal", "anomalous", "value"),
    [
        ("0", "1", None),
        ('"0"', '"1"', None),
        ("'0'", "'1'", None),
        ("0.0", "1,0", None),
        ("FALSE", "true", None),
        ("1", "-1.0", "-1"),
        ("1", "0", 0),
        ("ok", "Fraud", "fraud"),
        ("none", "leak", "leak"),
    ],
)
def test_labels(read, normal, anomalous, value):
    table = read(labelled(normal, anomalous, normal), label=" LABEL", anomaly_value=value)
    assert table.labels.tolist() == [0, 1, 0]
    assert (table.schema.columns, table.schema.label) == (("x",), "label")


def test_several_normal_classes_are_noted(read):
    table = read(labelled("ok", "fraud", "fraud.", "odd"), label="label", anomaly_value="fraud")
    assert "In column 'label', 'ok', 'odd' all count as normal (2 rows)." in table.notes[0]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ((1, -1), {"label": "label"}, r"(?s)line 3.*'1', '-1' with --anomaly-value"),
        (("no", "yes"), {"label": "label"}, "--anomaly-value"),
        (("a", "b"), {"label": "label", "anomaly_value": "c"}, "No row has 'c'.*'a', 'b'"),
        ((0, ""), {"label": "label", "missing": "fill"}, "row 1.*a label is needed"),
        ((0, 1), {"label": "lable"}, "--label names 'lable'.*Did you mean 'label'"),
        ((0, 1), {"ignore": ["z"]}, "--ignore names 'z'.*'x', 'label'"),
        ((0, 1), {"anomaly_value": "1"}, "needs --label"),
        ((0, 1), {"missing": "zero"}, "error, drop or fill"),
        ((0, 1), {"label": "label", "ignore": ["x"]}, "No column of numbers"),
    ],
)
def test_wrong_options(read, labels, options, message):
    with pytest.raises(QanomError, match=message):
        read(labelled(*labels), **options)


def test_unlabelled_rows_can_be_dropped(read):
    table = read(labelled(0, "?", 1), label="label", missing="drop")
    assert (table.rows.tolist(), table.labels.tolist()) == ([0, 2], [0, 1])
    assert table.notes == ("Dropped 1 row with no label: 1.",)


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("", "4 9 2", "a saved index"),
        ("Unnamed: 0", "4 9 2", "a saved index"),
        ("index", "4 9 2", "a saved index"),
        ("X", "1 2 3", "a saved index"),
        ("id", "007 012 013", "identifiers"),
        ("CustomerID", "4 4 2", "identifiers"),
        ("site", "a b c", "text or dates"),
        ("seen", "31.01.2024 01.02.2024 02.02.2024", "text or dates"),
        ("order_date", "45293 45304 45325", "text or dates"),
        ("day", "20240131 20240201 20240202", "text or dates"),
        ("room", "12 4b hall", "text, with numbers in only 1 row"),
        ("spare", "n/a ? NA", "no values"),
        ("Class", "0 1 0", "looks like a label"),
        ("is_fraud", "0 1 0", "looks like a label"),
        ("id_client", "17 12 31", "identifiers"),
    ],
)
def test_columns_that_are_carried_and_said_to_be(read, name, cells, reason):
    table = read(
        f"{name},value\n" + "".join(f"{cell},1.5\n" for cell in cells.split()), time="none"
    )
    assert table.schema.columns == ("value",)
    assert table.carried.iloc[:, 0].tolist() == cells.split()
    assert reason in table.notes[0]


def test_measurements_with_such_names_stay_features(read):
    table = read("Id,humid,X,y,day,t,T\n0.5,40,4,0.5,3,1,2\n0.7,45,2,0.1,4,3,4\n")
    assert table.schema.columns == ("Id", "humid", "X", "y", "day", "t", "T")


def test_an_identifier_is_known_by_its_values(read):
    table = read("id_01,id_score,offset_id\n5,1,-85\n7,1,-10\n9,2,0\n")
    assert table.schema.columns == ("id_01", "id_score", "offset_id")
    later = read("Offset.ID,id-score,ID-01\n1,2,3\n", like=table.schema)
    assert later.features.tolist() == [[3, 2, 1]]


def test_a_name_may_hold_a_comma(read):
    assert read('"size, m",a,b\n1,2,3\n', ignore=["size", "m", "a"]).schema.columns == ("b",)


def test_auto_takes_text_that_repeats_and_no_dates_or_names(read):
    rows = [f"2024-01-0{n % 2 + 1},P{n},10.0.0.{n % 3},{n % 2},{n}.5\n" for n in range(9)]
    table = read("day,name,host,pump_id,x\n" + "".join(rows), categorical="auto")
    assert table.schema.columns == ("x", "host", "pump_id")


def test_booleans_and_counters_are_features_with_a_note(read):
    table = read("step,open\n1,true\n2,FALSE\n3,True\n", time="none")
    assert table.features.tolist() == [[1, 1], [2, 0], [3, 1]]
    assert "--ignore" in table.notes[0] and "true as 1" in table.notes[1]


def test_carried_columns_keep_their_spelling(read):
    table = read("site,x,cost,label\na,1,1.50,1\nb,2,oops,0\n", label="label", ignore=["Cost"])
    assert table.carried.to_csv(index=False).split() == ["label,cost,site", "1,1.50,a", "0,oops,b"]


@pytest.mark.parametrize(
    "cell", ["", "NaN", "-inf", "1e999", "#N/A", "#DIV/0!", "?", "n/a", "ca. 5", "5%", "10²"]
)
def test_a_bad_cell_is_named_dropped_or_filled(read, cell):
    text = f"a,b\n1,10\n{cell},20\n4,30\n9,40\n"
    with pytest.raises(QanomError, match=r"(?s)row 1 \(line 3\), column 'a'.*--missing drop"):
        read(text)
    dropped = read(text, missing="drop")
    assert dropped.features.tolist() == [[1, 10], [4, 30], [9, 40]]
    assert dropped.rows.tolist() == [0, 2, 3]
    assert dropped.carried.index.tolist() == [0, 1, 2]
    assert dropped.notes == ("Dropped 1 row with no number in 'a': 1.",)
    filled = read(text, missing="fill")
    assert filled.features[1, 1] == 20 and np.argwhere(filled.filled).tolist() == [[1, 0]]
    assert "Filled 1 cell of 'a'" in filled.notes[0]


def test_a_mostly_missing_column_is_still_numeric(read):
    with pytest.raises(QanomError, match=r"holds '#N/A'.*3 such cells"):
        read("a,b\n#N/A,1\n?,5\nn/a,3\n2,4\n")


def test_amounts_with_signs_are_not_taken_for_text(read):
    with pytest.raises(QanomError, match=r"'\$5\.00'.*without units, currency"):
        read("a,b\n$5.00,1\n$6.10,2\n", missing="fill")


def test_dropping_every_row_is_refused(read):
    with pytest.raises(QanomError, match="leaves no rows"):
        read("a,b\n1,\n,2\n", missing="drop")


def test_take(read):
    table = read(labelled(0, 1, 0), label="label").take([2, 1])
    assert table.features.tolist() == [[2.5], [1.5]]
    assert (table.rows.tolist(), table.labels.tolist()) == ([2, 1], [0, 1])
    assert table.carried.to_dict() == {"label": {0: "0", 1: "1"}}

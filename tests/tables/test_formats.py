import gzip
import io
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.io import savemat
from scipy.sparse import csc_array

from qanom.errors import QanomError
from qanom.tables import _limits, read_table

X = np.array([[0.1, 1.234], [-2.5e-7, 3.0], [1234.5678, 5.678]])
FRAME = pd.DataFrame(
    {
        "when": pd.to_datetime(["2024-01-02", "2024-01-03", "2024-02-01"]),
        "a": X[:, 0],
        "b": X[:, 1],
        "label": [False, True, False],
    }
)


def saved(write, *arguments, **options):
    buffer = io.BytesIO()
    write(buffer, *arguments, **options)
    return buffer.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return saved(book.save)


# Written by xlwt and odfpy: a title, dates, and numbers that are shown rounded.
WORKBOOKS = Path(__file__).parent / "workbooks"
ARFF = """% Readings
@RELATION 'pumps'
@ATTRIBUTE when DATE "yyyy-MM-dd"
@attribute\ta\tREAL [-1,2000]
@attribute 'b' integer
@attribute label {'False', 'True'}
@data
2024-01-02,0.1,1.234,False
% a remark
'2024-01-03', -2.5e-7, 3, 'True'
2024-02-01,1234.5678,5.678,False
"""

FILES = {
    "t.xls": (WORKBOOKS / "readings.xls").read_bytes,
    "t.ods": (WORKBOOKS / "readings.ods").read_bytes,
    "t.arff": ARFF.encode,
    "windows.arff": ("\ufeff" + ARFF.replace("\n", "\r\n")).encode,
    "utf-16.arff": lambda: ARFF.encode("utf-16"),
    "t.csv": lambda: saved(FRAME.to_csv, index=False),
    "t.tsv": lambda: saved(FRAME.to_csv, index=False, sep="\t"),
    "t.csv.gz": lambda: saved(FRAME.to_csv, index=False, compression="gzip"),
    "t.xlsx": lambda: saved(FRAME.to_excel, index=False),
    "offset.XLSX": lambda: saved(FRAME.to_excel, index=False, startrow=3, startcol=2),
    "t.parquet": lambda: saved(FRAME.to_parquet),
    "really-csv.xls": lambda: saved(FRAME.to_csv, index=False),
}


@pytest.mark.parametrize("name", [*FILES, "frame"])
def test_every_format_gives_the_same_table(read, name):
    if name == "frame":
        table = read_table(FRAME, label="label")
    else:
        table = read(FILES[name](), name, label="label")
    assert table.features.tobytes() == X.tobytes()
    assert table.features.flags.c_contiguous and table.features.flags.writeable
    assert table.labels.tolist() == [0, 1, 0] and table.labels.dtype == np.int8
    assert table.carried.to_dict("list") == {
        "label": ["False", "True", "False"],
        "when": ["2024-01-02", "2024-01-03", "2024-02-01"],
    }


@pytest.mark.parametrize("array", [X, np.asfortranarray(X), X.astype(">f8"), X.astype(str)])
@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_numpy_files(read, save, array):
    table = read(saved(save, array), "t.npy")
    assert table.features.tobytes() == X.tobytes()
    assert table.schema.columns == ("column1", "column2")


@pytest.mark.parametrize("matrix", [X, csc_array(X)])
@pytest.mark.parametrize("labels", [[0, 1, 0], [[0.0], [1.0], [0.0]]])
def test_matlab_files(read, matrix, labels):
    table = read(saved(savemat, {"X": matrix, "y": labels}, do_compression=True), label="y")
    assert (table.features.tolist(), table.labels.tolist()) == (X.tolist(), [0, 1, 0])


def test_arff_with_sparse_rows_gaps_and_coded_categories(read):
    head = "@relation r\n@attribute 'x 1' numeric\n@attribute port {0,80}\n@attribute s string\n"
    table = read(head + "@data\n{1 80,2 a}\n?,0,'b c'\n4,0,d\n", missing="fill", categorical="auto")
    assert (table.features[::2, 0].tolist(), table.filled[:, 0].tolist()) == ([0, 4], [0, 1, 0])
    assert table.schema.categories == {"port": {"0.0": 2, "80.0": 1}}


@pytest.mark.parametrize(
    ("file", "options", "shape", "anomalies"),
    [
        ("arff/demo.arff", {"label": "outlier", "anomaly_value": "yes"}, (200, 3), 10),
        ("mat/odds.mat", {"label": "y"}, (200, 4), 10),
        ("windows-1252/flows.csv", {"label": "Label", "normal_value": "BENIGN"}, (200, 7), 10),
        (
            "number-row/plant.csv",
            {"label": "Attack LABLE (1:No Attack, -1:Attack)", "anomaly_value": -1},
            (200, 3),
            10,
        ),
    ],
)
def test_the_reported_files(shared_cases, file, options, shape, anomalies):
    table = read_table(shared_cases / file, **options)
    assert (table.features.shape, table.labels.sum()) == (shape, anomalies)


def test_a_folder_of_parquet_files_is_one_table(tmp_path):
    frame = pd.DataFrame({"a": np.arange(12) ** 2 / 7, "b": np.arange(12) % 5})
    for n in range(12):
        part = frame[n : n + 1].astype({"b": float if n % 2 else int})
        part.to_parquet(tmp_path / f"part.{n}.parquet", index=False)
    for marker in ("_SUCCESS", ".part.0.parquet.crc", "README.md"):
        (tmp_path / marker).write_text("done")
    assert np.array_equal(read_table(tmp_path).features, frame)
    (tmp_path / "part.3.parquet").write_bytes(b"")
    with pytest.raises(QanomError, match=r"damaged or incomplete.*part\.3"):
        read_table(tmp_path)


def test_a_partitioned_folder_has_its_keys_as_columns(tmp_path):
    FRAME.assign(line=[1, 2, 1]).to_parquet(tmp_path, partition_cols=["when", "line"])
    table = read_table(tmp_path, label="label")
    assert table.features.tolist() == np.column_stack([X, [1, 2, 1]]).tolist()
    assert (table.schema.time, table.labels.tolist()) == ("when", [0, 1, 0])


def test_other_numpy_layouts(read):
    assert read(gzip.compress(saved(np.save, X))).features.tolist() == X.tolist()
    assert read(saved(np.savetxt, X)).features.tolist() == X.tolist()
    assert read(saved(np.save, X[:, 0])).features.tolist() == X[:, :1].tolist()
    records = read(saved(np.save, FRAME.to_records(index=False)), label="label")
    assert records.features.tolist() == X.tolist()
    both = read(saved(np.savez, X=X, y=[0, 1, 0]), label="y")
    assert (both.features.tolist(), both.labels.tolist()) == (X.tolist(), [0, 1, 0])


@pytest.mark.parametrize("method", ["to_csv", "to_excel", "to_parquet"])
def test_a_saved_index_is_carried(read, method):
    frame = FRAME.set_axis([7, 3, 9])
    table = read(saved(getattr(frame, method)), label="label")
    assert table.schema.columns == ("a", "b")
    assert table.carried["index"].tolist() == ["7", "3", "9"]
    assert table.rows.tolist() == [0, 1, 2]


def test_data_frame_types():
    frame = pd.DataFrame(
        {
            "nullable": pd.array([1, None, 5], dtype="Int64"),
            "single": np.float32([0.5, 1.5, 2.5]),
            "decimal": [Decimal("0.1"), Decimal("0.2"), None],
            "category": pd.Categorical([3, 4, 3]),
            "flag": [True, False, True],
            "name": ["a", None, "c"],
            "order_id": pd.array([2**60 + 1, None, 3], dtype="Int64"),
        }
    )
    before = frame.copy()
    table = read_table(frame, missing="fill")
    assert np.where(table.filled, None, table.features).tolist() == [
        [1, 0.5, 0.1, 3, 1],
        [None, 1.5, 0.2, 4, 0],
        [5, 2.5, None, 3, 1],
    ]
    assert table.carried.to_dict("list") == {
        "name": ["a", "", "c"],
        "order_id": [str(2**60 + 1), "", "3"],
    }
    pd.testing.assert_frame_equal(frame, before)


def test_the_first_worksheet_with_data_is_read_and_the_others_named(read):
    data = [["Readings"], [], ["a", "b"], [1, 2.5], [3, 4]]
    table = read(workbook(Cover=[["Report", 2024]], March=data, April=[["a"], [8], [9]]))
    assert table.features.tolist() == [[1, 2.5], [3, 4]]
    assert "'March', and not 'Cover', 'April'" in table.notes[0]


def test_numbers_typed_as_text_in_a_worksheet(read):
    table = read(workbook(S=[["a"], ["1,5"], ["2,5"], [3.25]]))
    assert table.features.ravel().tolist() == [1.5, 2.5, 3.25]


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a.csv", "a\n1\n")


REFUSED = {
    r"row 1 \(line 3\), column 'b' is empty or an error": lambda: workbook(
        S=[["a", "b"], [1, 2], [3, "#DIV/0!"]]
    ),
    r"could be 1\.200 or 1200": lambda: workbook(S=[["a", "b"], ["1,5", "1.200"], ["2,5", 3]]),
    "not valid ARFF.*line 11": (ARFF[:-1] + ",7\n").encode,
    "MATLAB struct": lambda: saved(savemat, {"data": {"X": X}}),
    "save -v7": lambda: b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM",
    "Python objects": lambda: saved(np.save, np.array([{}], dtype=object)),
    r"shape \(2, 2, 2\)": lambda: saved(np.save, np.zeros((2, 2, 2))),
    "do not make one table": lambda: saved(np.savez, train=X, test=X),
    "zip archive of 'a.csv'": lambda: saved(zipped),
}


def test_matrices_are_stacked_where_their_names_are_the_labels(read):
    table = read(saved(np.savez, a=X, b=X, signal=X[:1] + 1), label="array", anomaly_value="signal")
    assert np.array_equal(table.features, np.vstack([X, X, X[:1] + 1]))
    assert table.labels.tolist() == [0] * 2 * len(X) + [1]


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(read, message):
    with pytest.raises(QanomError, match=message):
        read(REFUSED[message]())


@pytest.mark.parametrize("name", ["t.csv.gz", "t.xlsx", "t.parquet", "t.npy"])
def test_a_truncated_file_is_refused(read, name):
    content = saved(np.save, X) if name == "t.npy" else FILES[name]()
    with pytest.raises(QanomError, match="damaged or incomplete"):
        read(content[:-30], name)


def test_paths_that_are_not_tables(tmp_path):
    with pytest.raises(QanomError, match=r"absent\.csv: There is no such file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(QanomError, match="Give a table file"):
        read_table(tmp_path)
    with pytest.raises(QanomError, match="Save the table as CSV"):
        read_table(tmp_path / "frame.pkl")


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.xlsx", "t.parquet"])
@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS"])
def test_limits(read, monkeypatch, name, limit):
    monkeypatch.setattr(_limits, limit, 2)
    with pytest.raises(QanomError, match="limit"):
        read(FILES[name](), name)


def test_the_byte_limit_applies_after_decompression(read, monkeypatch):
    monkeypatch.setattr(_limits, "MAX_BYTES", 10_000)
    for content in gzip.compress(b"1,2\n" * 5000), saved(np.savez_compressed, np.zeros(5000)):
        assert len(content) < 10_000
        with pytest.raises(QanomError, match="10,000 bytes, uncompressed"):
            read(content)


def test_a_huge_array_is_refused_from_its_header(read):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 100)}
    with pytest.raises(QanomError, match="100 columns the limit is 2,500,000"):
        read(saved(np.lib.format.write_array_header_1_0, header))


def test_the_fraud_data(shared_data):
    path = shared_data / "creditcard_subset.csv"
    table = read_table(path, label="Class", ignore=["Time", "Amount"])
    expected = pd.read_csv(path, float_precision="round_trip").filter(like="V")
    assert np.array_equal(table.features, expected)
    assert (table.labels.sum(), table.notes) == (492, ())

import gzip

import numpy as np
import pandas as pd
import pytest

from qanom.errors import QanomError
from qanom.tables import read_table

CLEAN = "site,temp,load,label\nnorth,1.5,1234.25,0\nsouth east,-2.25,998,1\nwest,0.125,7.5,0\n"
VALUES = [[1.5, 1234.25], [-2.25, 998], [0.125, 7.5]]
HEADER, *ROWS = CLEAN.splitlines()
GERMAN = CLEAN.replace(",", ";").replace(".", ",")

SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "quoted decimal commas": '"' + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.25", '"1,234.25"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark and title": "\ufeffReport\n" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1).replace("1\n", "1\r"),
    "no final line end": CLEAN.strip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n"),
    "rows of separators and spaces": CLEAN.replace("0\n", "0\n,,,\n  \n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows only": HEADER + "\n" + ",\n".join(ROWS) + ",\n",
    "trailing separator in header only": CLEAN.replace("label", "label,"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "title": "Pump readings, March\n\n" + CLEAN,
    "padded title": "Pump readings,,,\n,,,\n" + CLEAN,
    "export details": "Exported,2024-03-01\nRows,3\nBy,Ana\n\n" + CLEAN,
    "group names": ",Sensors,,Truth\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "comment header": "# " + CLEAN,
    "totals": CLEAN + "Total,-0.625,2239.75,1\n",
    "totals and a footer": CLEAN + "Total,-0.625,2239.75,1\nMean,0,746,0\n\nEnd of the report.\n",
    "padded footer": CLEAN + "Exported by: Ana,,,\n",
    "units": CLEAN.replace("label\n", "label\n,°C,kW,-\n"),
    "units that are dashes": CLEAN.replace("label\n", "label\n-,-,[-],–\n"),
    "ruled": CLEAN.replace("label\n", "label\n----,----,----,-----\n") + "==========\n",
    "a wide banner": "TOA5,Field,CR1000X,1001,Std.05,CPU:f.CR1X,2002,Min10\n" + CLEAN,
    "a banner as wide": "TOA5,Field,CR1000X,1001\n" + CLEAN,
    "padded with zero bytes": CLEAN + "\0" * 99,
    "comment": CLEAN.replace("west", "# restarted, 2, 3\nwest"),
    "header again": CLEAN.replace("west", f"{HEADER}\nwest"),
    "column numbers above": "0,1,2,3\n" + CLEAN,
    "column numbers under a title": "Report\n1,2,3,4\n" + CLEAN,
    "column numbers below": CLEAN.replace("label\n", "label\n1,2,3,4\n"),
    "column numbers at the end": CLEAN + "0,1,2,3\n",
    "a column twice": "".join(f"{line},{line.split(',')[1]}\n" for line in CLEAN.splitlines()),
    "windows-1252": ("Größe in µm – 5 €\n" + CLEAN).encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "spaces": CLEAN.replace(",", " , "),
    "space before quote": CLEAN.replace(",998", ', "998"'),
    "exponents": CLEAN.replace("1.5", "+15E-1"),
    "typographic minus": CLEAN.replace("-", "−"),
    "accounting minus": CLEAN.replace("-2.25", "(2.25)"),
    "trailing minus": CLEAN.replace("-2.25", "2.25-"),
    "full-width digits": CLEAN.replace("998", "９９８"),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("kind", SAME)
def test_reads_like_the_clean_file(read, kind):
    table = read(SAME[kind], label="label")
    assert table.schema.columns == ("temp", "load")
    assert table.features.tolist() == VALUES
    assert table.labels.tolist() == [0, 1, 0]
    assert table.rows.tolist() == [0, 1, 2]
    assert table.carried.to_dict("list") == {
        "label": ["0", "1", "0"],
        "site": ["north", "south east", "west"],
    }


@pytest.mark.parametrize(
    ("kind", "note"),
    [
        ("title", "Skipped 1 line above the table: 'Pump readings March'."),
        ("totals", "Skipped line 5, with no data: 'Total -0.625 2239.75 1'."),
        ("empty rows", "Skipped 3 empty rows, which row numbers do not count."),
    ],
)
def test_skipped_lines_are_noted(read, kind, note):
    assert note in read(SAME[kind], label="label").notes


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1.5,2\n3,4\n", [[1.5, 2], [3, 4]]),
        ("0,1,2\n3,4,5\n", [[0, 1, 2], [3, 4, 5]]),
        ("1,2\n3.5,4.5\n", [[1, 2], [3.5, 4.5]]),
        ("1,5;2,5\n3,5;4,5\n", [[1.5, 2.5], [3.5, 4.5]]),
        ("a,1.5,2\nb,3,4\n", [[1.5, 2], [3, 4]]),
        ("  1.5e+00   2\n  3   4\n", [[1.5, 2], [3, 4]]),
        ("Readings\n1,2,3\n4,5,6\n", [[1, 2, 3], [4, 5, 6]]),
        ("7\n8\n", [[7], [8]]),
        ("7,8", [[7, 8]]),
    ],
)
def test_no_header_keeps_the_first_row(read, text, values):
    table = read(text)
    assert table.features.tolist() == values
    assert table.schema.headerless
    assert any("no header" in note for note in table.notes)


def test_a_gap_does_not_make_the_first_row_a_header(read):
    table = read("?,,1\n3,4,5\n5,6,7\n", missing="fill")
    assert table.features[:, 2].tolist() == [1, 5, 7]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("0,1\n0.5,1.5\n", ("0", "1")),
        (",0,1\n0,5,6\n", ("0", "1")),
        ("sample,400,410,420,430\na,.1,.2,.3,.4\n", ("400", "410", "420", "430")),
        ("# a b\n1 2\n", ("a", "b")),
        ("inlet temp\n1.5\n", ("inlet temp",)),
        ('"a","b"\n"1",1.5,2.5\n', ("a", "b")),
    ],
)
def test_unusual_headers(read, text, columns):
    table = read(text)
    assert (table.schema.columns, len(table)) == (columns, 1)
    assert ("Took the numbers on line 1 for column names." in table.notes) == columns[0].isdigit()


@pytest.mark.parametrize(
    "header",
    [
        "at,A,A,B,B\n,x,y,x,y\n",
        ",A,,B,\nat,x,y,x,y\n",
        "Plant 2,,,,\nat,A,,B,\n,x,y,x,y\nUTC,m,m,m,m\n",
        ",A,A,B,B\n,x,y,x,y\nat,,,,\n",
    ],
)
def test_a_header_of_several_rows_is_joined(read, header):
    table = read(header + "2024-01-01,1.5,2,3,4\n2024-01-02,5.5,6,7,8\n")
    assert (table.schema.columns, table.schema.time) == (("A x", "A y", "B x", "B y"), "at")
    assert table.features.tolist() == [[1.5, 2, 3, 4], [5.5, 6, 7, 8]]


@pytest.mark.parametrize("index", [False, True])
def test_a_frames_levels_of_names_read_as_its_file(read, index):
    names = pd.MultiIndex.from_product([[*"ABCD"], [*"xyz"]])
    frame = pd.DataFrame(np.random.RandomState(0).rand(5, 12), columns=names)
    table = read(frame.to_csv(index=index))
    assert table.schema.columns == read_table(frame).schema.columns
    assert np.array_equal(table.features, frame)


def test_details_with_numbers_above_a_narrow_table_are_no_data(read):
    table = read("Device,ABC\nRate,100\nday,level\n2024-01-01,1.5\n2024-01-02,2.5\n")
    assert (table.schema.columns, table.features.tolist()) == (("level",), [[1.5], [2.5]])


def test_a_loggers_four_header_lines(shared_cases):
    table = read_table(shared_cases / "logger-banner/logger.dat")
    assert table.schema.columns == ("AirT_Avg", "RH", "BP_Avg")
    assert (len(table), table.schema.time) == (300, "TIMESTAMP")


def test_lines_are_counted_past_a_cell_of_several(read):
    with pytest.raises(QanomError, match=r"row 2 \(line 7\)"):
        read('Title\nnote,x\n"a\r\nb\nc",1\nd,2\ne,oops\n')


def test_a_label_equal_to_its_column_name_is_not_the_header(read):
    table = read(",a,fault\n0,1.5,fault\n1,2.5,ok\n", label="fault", anomaly_value="fault")
    assert table.labels.tolist() == [1, 0]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_letters_survive_in_every_encoding(read, encoding):
    table = read("Größe °C,’\n1,Zürich – 5 €\n".encode(encoding))
    assert (table.schema.columns, table.carried["’"][0]) == (("Größe °C",), "Zürich – 5 €")


def test_a_stray_nul_is_no_sign_of_utf_16(read):
    assert read(CLEAN.replace("west", "west\0"), label="label").features.tolist() == VALUES


def test_whole_numbers_that_happen_to_count_are_data(read):
    assert len(read("a,b,c,d\n4,4,2,9\n1,2,3,4\n0,1,2,3\n")) == 3


def test_quoted_text_is_kept(read):
    table = read('note,x\n"a, ""b""\nc",1\n5" pipe,2\nZürich 温度,3\n')
    assert table.carried["note"].tolist() == ['a, "b"\nc', '5" pipe', "Zürich 温度"]
    assert table.features.ravel().tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "first_row"),
    [
        ("a;b\n1.234;0,5\n", [1234, 0.5]),
        ("a;b\n1,234;0,5\n", [1.234, 0.5]),
        ("a;b\n1.234;0.5\n", [1.234, 0.5]),
        ('a,b\n"1,234",0.5\n', [1234, 0.5]),
        ("a,b\n1.234,5\n", [1.234, 5]),
        ("a\tb\n1.234\t5\n", [1.234, 5]),
        ('a,b\n"12,34,567",5\n', [1234567, 5]),
    ],
)
def test_other_cells_settle_thousands_or_decimals(read, text, first_row):
    assert read(text).features[0].tolist() == first_row


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b\n"1,234",5\n', r"line 2.*'a'.*could be 1\.234 or 1234"),
        ("a;b\n1.234;5\n", r"could be 1\.234 or 1234"),
        ("a,b,c\n1,2,3\n\n4,5\n6,7,8\n", "Line 4 has 2 cells.*3 columns"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Line 3 has 3 cells.*2 columns"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "Line 2 has 4 cells"),
        ('a,b\n1,"x\n2,y\n3,z\n', "Line 2 .*stray quote"),
        ('a,b\n1,"x\n2,"y\n3,z\n', "Line 2 .*stray quote"),
        ("a,b\n1,2\nERR,ERR\n3,4\n", r"line 3\), column 'a' holds 'ERR'"),
        ("day,a,b\n2024-01-01,off,off\n2024-01-02,3,4\n", "line 2.*holds 'off'"),
        ("site,a,b\nwest,off,off\nnorth,1,2\n", "line 2.*holds 'off'"),
        ("site,a,b\nnorth,1,2\nwest,,\n", "line 3.*is empty"),
        ("site,a,b\nnorth,1,2\nwest\n", "Line 3 has 1 cell"),
        ("a,b,a\n1,2,3\n", "More than one column is named 'a'"),
        (bytes(range(255)), "not text in UTF-8, UTF-16 or Windows-1252"),
        ("", "is empty"),
        ("\n,,\n", "is empty"),
        ("a,b\n", "no data rows"),
        ("a,b\nx,y\n", "No column of numbers"),
    ],
)
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(QanomError, match=message) as caught:
        read(content)
    assert "table.csv: " in str(caught.value)
    assert str(caught.value).count("\n") <= 1


def test_a_long_file_with_a_title_keeps_every_row(read):
    table = read("Title\n\na,b,c\n" + "".join(f"{i},{i}.5,2\n" for i in range(70_000)))
    assert table.features[:, 0].tolist() == [i + 0.5 for i in range(70_000)]

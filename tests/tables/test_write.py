import csv

import pandas as pd

from qanom.tables import write_csv


def written(frame, folder):
    write_csv(frame, folder / "out.csv")
    with (folder / "out.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_formulas_stay_text(tmp_path):
    cells = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    frame = pd.DataFrame({"=name": cells, "kind": pd.Categorical(cells)})
    assert written(frame, tmp_path) == [["'=name", "kind"], *([f"'{c}"] * 2 for c in cells)]
    assert frame["=name"].tolist() == cells


def test_numbers_and_plain_text_are_unchanged(tmp_path):
    cells = ["-1.5", "+2", "-1e-3", "-1,5", "a=b", "Zürich", 'a,"b"\nc', ""]
    frame = pd.DataFrame({"text": cells, "score": -0.1 - 0.2}, index=[0] * len(cells))
    assert written(frame, tmp_path)[1:] == [[cell, "-0.30000000000000004"] for cell in cells]


def test_a_carriage_return_cannot_start_a_row(tmp_path):
    assert written(pd.DataFrame({"a": ["x\r=1"]}), tmp_path) == [["a"], ["x\n=1"]]

import base64
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest


class Page(HTMLParser):
    def __init__(self, path="run/report.html"):
        super().__init__()
        self.tags, self.images, self.text = set(), {}, ""
        self.feed(Path(path).read_text(encoding="utf-8"))
        self.text = re.sub(r"\s+", " ", self.text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        attributes = dict(attrs)
        assert not any(name.startswith("on") or name == "href" for name in attributes)
        if "src" in attributes:
            content = attributes["src"].removeprefix("data:image/svg+xml;base64,")
            self.images[attributes["alt"]] = ElementTree.fromstring(base64.b64decode(content))

    def handle_data(self, data):
        self.text += data

    def shows(self, caption):
        return any(caption in alt for alt in self.images)


def test_the_report_has_every_part_and_measures_nothing(qanom):
    result = qanom("run plant.csv --label bad --detector ocsvm --protocol randomized -o run")
    page = Page()
    for caption in (
        "threshold",
        "Precision",
        "ROC",
        "logarithmic",
        "kernel",
        "spectrum",
        "purities",
        "random part",
    ):
        assert page.shows(caption)
    for row in result["baselines"]:
        shown = float(re.search(re.escape(row["detector"]) + r"([01]\.\d{3})", page.text)[1])
        assert shown == pytest.approx(row["average_precision"], abs=1e-3)
        gap = result["average_precision"] - row["average_precision"]
        assert row["run_ahead_by"] == pytest.approx(gap) and 0 <= row["margin"] < 1
    assert len(result["baselines"]) == 7
    assert result["warnings"] == []
    assert qanom("info run")["shots"] == result["shots"]
    assert str(Path.cwd()) not in page.text


def test_users_text_stays_text(qanom):
    names = {"flow": "<script>alert(1)</script>", "heat": r"$\bad{ 温度 & $"}
    table = pd.read_csv("plant.csv").drop(columns=["load", "bad"]).rename(columns=names)
    table.assign(site='"><img src=x onerror=alert(1)>').to_csv("<b>.csv", index=False)
    qanom("run '<b>.csv' --components 2 -o run")
    page = Page()
    assert "script" not in page.tags
    assert all(text in page.text for text in (*names.values(), "onerror=alert(1)", "<b>.csv"))
    boundary = next(image for alt, image in page.images.items() if "decision boundary" in alt)
    assert set(names.values()) <= set(boundary.itertext())


@pytest.mark.parametrize(
    ("options", "finding", "remedy"),
    [
        ("--protocol exact --scale 0.01", "concentrated near 1", "Raise --scale"),
        (
            "--protocol exact --scale 9 --preprocessing paper",
            "concentrated near 0",
            "Lower --scale",
        ),
        ("--protocol swap --shots 4", "lost in shot noise", "--shots"),
    ],
)
def test_a_useless_kernel_is_named_in_plain_words(qanom, options, finding, remedy):
    (warning,) = qanom(f"run --detector ocsvm --train-size 60 {options} -o run")["warnings"]
    assert finding in warning
    assert remedy in warning
    assert warning in Page().text
    assert warning in qanom.stderr


@pytest.mark.parametrize(
    "rows",
    ["a\n" + "1\n" * 50, "a,b\n1,2\n3,4\n5,7\n", "a,b\n" + "0,1\n" * 45 + "1e300,-1e300\n"],
    ids=["one constant column", "three rows", "huge values"],
)
def test_degenerate_tables_get_a_report(qanom, rows):
    Path("odd.csv").write_text(rows)
    result = qanom("run odd.csv --components 2 -o run")
    assert result["flagged"] <= 1
    assert not re.search(r"\bnan\b", Page().text.lower())


def drifting_log(n_rows=300):
    """Its normal rows move far beyond those of its start. Every 25th late row is a fault."""
    rng, step = np.random.default_rng(0), np.arange(n_rows)
    rows = rng.normal(size=(n_rows, 3)) + 30 * (step > 0.8 * n_rows)[:, None]
    frame = pd.DataFrame(rows, columns=list("abc"))
    when = pd.date_range("2026-01-01", periods=n_rows, freq="min")
    return frame.assign(when=when, bad=((step > 0.8 * n_rows) & (step % 25 == 0)).astype(int))


def test_a_logs_report_gives_its_clock_and_its_measured_false_alarms(qanom):
    drifting_log().sample(frac=1, random_state=0).to_csv("log.csv", index=False)
    rate = qanom("run log.csv --label bad --components 1 -o run")["false_alarms"]
    text = Page().text
    assert rate > 0.5 and f"a rate of {rate:.3f}" in text
    assert f"{rate:.1%} of the normal rows are flagged, where 5% was asked for" in text
    assert "Its clock is the column when" in text and "The earlier rows trained" in text
    assert "of cases" not in text and "too narrow" in text


@pytest.mark.parametrize(
    "options",
    [
        "--components 1",
        "--components 1 --shot-rate 700 --circuit-seconds 0.01",
        "--qubits 2 --components 1 --backend rainbow --lanes 3 --noise-factors 1,3",
    ],
)
def test_device_time_is_the_plans(qanom, options):
    planned = qanom(f"plan plant.csv --label bad {options}")["device_time"]
    qanom(f"run plant.csv --label bad {options} -o run")
    assert f"{planned}of device time" in Page().text
    qanom("analyze run --mitigation none")
    assert f"{planned}of device time" in Page().text
    assert "Each job is corrected" not in Page().text


@pytest.mark.parametrize(
    ("options", "said", "unsaid"),
    [
        ("--detector rbf", ["99% of cases"], ["device time", "qubit states", "0shots", "clock"]),
        (
            "--detector ocsvm --protocol exact --false-alarm-rate none",
            ["no false-alarm rate set", "simulated exactly"],
            ["device time", "noise", "aims at"],
        ),
        ("--detector rbf --train-size 12", ["too few to guarantee"], ["aims at", "of cases"]),
    ],
)
def test_a_report_says_only_what_holds_for_its_run(qanom, options, said, unsaid):
    qanom(f"run plant.csv --label bad {options} -o run")
    text = Page().text
    assert [words for words in said if words not in text] == []
    assert [words for words in unsaid if words in text] == []

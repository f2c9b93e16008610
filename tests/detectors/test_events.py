import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from qanom import QanomError
from qanom.detectors.events import find_events


def scores_of(p_value, reason=""):
    p_value = np.asarray(p_value, float)
    columns = {"row": range(len(p_value)), "score": -np.log(p_value), "p_value": p_value}
    return pd.DataFrame(columns | {"reason": reason})


def test_a_lasting_change_is_one_event_though_some_of_its_rows_pass():
    p_value = np.full(400, 0.5)
    p_value[100:300], p_value[150:300:7], p_value[200] = 0.005, 0.9, 1e-4
    reasons = np.where(p_value < 0.05, "flow", "").astype(object)
    reasons[110] = "heat;flow"
    (event,) = find_events(scores_of(p_value, reasons), np.arange(400) + 0.5).table.itertuples()
    # Each row adds log(0.3) - 0.7 log(0.005) = 2.5, and the limit is log(5000) = 8.5.
    assert (event.start_row, event.raised_row, event.end_row) == (100, 103, 299)
    assert (event.raised_time, event.ongoing, event.reason) == ("103.5", 0, "flow")
    assert event.peak_score == pytest.approx(np.log(1e4))


@pytest.mark.parametrize("window", [1, 10])
def test_false_events_are_rarer_than_asked_if_the_spacing_is_right(window):
    noise = np.random.default_rng(0).normal(size=100_000 + window - 1)
    scores = scores_of(norm.sf(np.convolve(noise, np.full(window, window**-0.5), "valid")))
    assert 0 < len(find_events(scores, run_length=500, spacing=window).table) <= 200
    if window > 1:
        assert len(find_events(scores, run_length=500).table) > 400


@given(
    st.lists(st.sampled_from([0.001, 0.02, 0.3, 1.0]), min_size=3, max_size=60),
    st.lists(st.integers(1, 59), max_size=4),
)
def test_the_tables_of_a_log_give_the_events_of_the_whole(p_value, cuts):
    scores = scores_of(p_value, [f"c{n % 3}" * (p < 0.05) for n, p in enumerate(p_value)])
    whole, parts, earlier = find_events(scores, scores.row, run_length=20), [], None
    for rows in filter(len, np.split(np.arange(len(scores)), sorted(cuts))):
        found = find_events(scores.iloc[rows], rows, run_length=20, earlier=earlier)
        parts += found.table.to_dict("records")
        earlier = json.loads(json.dumps(found.evidence))
    latest = {event["start_time"]: event for event in parts}.values()
    for event, expected in zip(latest, whole.table.to_dict("records"), strict=True):
        for name in ("start_time", "raised_time", "end_time", "peak_score"):
            assert event[name] == expected[name]
    assert earlier == whole.evidence


def test_a_run_length_must_be_a_count():
    with pytest.raises(QanomError, match="run_length must be a whole number"):
        find_events(scores_of([0.5]), run_length=0)

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qanom import QanomError, make_detector
from qanom.tables import LogEncoding, ending_of, in_sequence, read_table


def log_of(count, start="2025-01-01", step="1min", seed=0):
    values = np.random.default_rng(seed).normal(size=(count, 2)) * [1, 1e-3] + [0, 1e6]
    times = pd.date_range(start, periods=count, freq=step)
    return pd.DataFrame({"time": times, "a": values[:, 0], "b": values[:, 1]})


TRAIN = read_table(log_of(200))
LATER = read_table(log_of(40, "2025-01-01 03:20", seed=1), like=TRAIN)


@pytest.mark.parametrize("length", [2, 7, 10])
def test_a_window_has_the_level_the_spread_and_the_change(length):
    log, cells = LogEncoding.fit(TRAIN, length, None), pd.DataFrame(TRAIN.features - [0, 1e6])
    level, spread, change = log.applied(TRAIN).features.reshape(-1, 2, 3)[length - 1 :].T
    half = cells.rolling(length // 2).mean()
    expected = [cells.rolling(length).mean(), cells.rolling(length).std()]
    expected.append(half - half.shift(length - length // 2))
    spread = [log.windows.as_sd(spread[column], column) for column in (0, 1)]
    for found, wanted in zip((level - [[0], [1e6]], spread, change), expected, strict=True):
        np.testing.assert_allclose(found, wanted[length - 1 :].T, atol=1e-8)


@given(st.integers(2, 20), st.lists(st.integers(1, 39), max_size=5))
def test_a_row_has_the_same_bits_however_its_log_is_cut(length, cuts):
    log, parts = LogEncoding.fit(TRAIN, length, None), []
    first = ending = ending_of(TRAIN, length, None)
    for rows in filter(len, np.split(np.arange(40), sorted(cuts))):
        parts.append(log.applied(LATER.take(rows), ending))
        ending = ending_of(parts[-1], length, ending)
    whole = log.applied(LATER, first).features
    assert np.array_equal(np.vstack([part.features for part in parts]), whole)
    assert not np.array_equal(log.applied(LATER).features[0], whole[0])


def test_a_window_never_spans_a_gap():
    log, after = LogEncoding.fit(TRAIN, 10, None), log_of(20, "2025-01-02", seed=2)
    alone = log.applied(read_table(after, like=TRAIN)).features
    joined = pd.concat([log_of(20, "2025-01-01 23:30").assign(a=1e9), after], ignore_index=True)
    assert np.array_equal(log.applied(read_table(joined, like=TRAIN)).features[20:], alone)


def test_the_first_rows_after_a_gap_are_no_noisier_than_others():
    bursts = log_of(3000, "2025-02-01", seed=3)
    bursts["time"] += pd.to_timedelta(np.arange(3000) // 10, "D")
    train = read_table(log_of(3000))
    levels = LogEncoding.fit(train, 10, None).applied(read_table(bursts, like=train)).features[:, 0]
    # Each age has 300 rows, and the training rows 300 windows: 6% of error together.
    np.testing.assert_allclose(levels.reshape(-1, 10).std(axis=0), 10**-0.5, rtol=0.2)


def test_a_window_must_fit_five_times_between_the_gaps():
    with pytest.raises(QanomError, match=r"fewer than 5 windows of 41 rows.*--window 40 or less"):
        LogEncoding.fit(TRAIN, 41, None)
    frame = log_of(200)
    frame["time"] += pd.to_timedelta(np.arange(200) // 20, "D")
    with pytest.raises(QanomError, match=r"9 gap\(s\).*--window 20 or less"):
        LogEncoding.fit(read_table(frame), 21, None)


def autumn(step="10min"):
    return pd.date_range("2025-10-25 20:00", periods=90, freq=step, tz="Europe/Berlin")


ZONES = ["UTC", "Asia/Tokyo", "America/New_York"]
CLOCKS = {
    "repeated": autumn().tz_convert(None).floor("h"),
    "summer time": autumn().tz_localize(None),
    "summer time by the hour": autumn("h").tz_localize(None),
    "offsets": [time.isoformat() for time in autumn()],
    "mixed zones": [time.tz_convert(ZONES[n % 3]).isoformat() for n, time in enumerate(autumn())],
}


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("clock", CLOCKS)
def test_awkward_times_give_the_right_order(clock, backwards):
    frame = log_of(90).assign(time=CLOCKS[clock])
    table = read_table(frame[:: -1 if backwards else 1].reset_index(drop=True)).in_time_order()
    assert table.features[in_sequence(table)[0], 0].tolist() == frame.a.tolist()
    said = f"goes back an hour at row {48 if backwards else 42}" in " ".join(table.notes)
    assert said == (clock == "summer time")


def test_times_that_leave_the_order_open_are_named():
    frame, log = log_of(90), LogEncoding.fit(TRAIN, 10, None)

    def notes(later):
        return " ".join(log.applied(read_table(later.reset_index(drop=True), like=TRAIN)).notes)

    assert notes(frame) == ""
    # An hour back at noon is no change of summer time.
    reset = log_of(90, "2025-01-01 11:30")
    reset.loc[30:, "time"] -= pd.Timedelta(hours=1)
    assert "steps back at row 30" in notes(reset)
    text = frame.time.astype(str)
    assert "row 0 has no zone" in notes(frame.assign(time=text.mask(text.index > 70, text + "Z")))
    assert "repeats a time" in notes(
        frame.assign(time=CLOCKS["repeated"]).sample(90, random_state=0)
    )
    assert "lacks the clock" in notes(frame.drop(columns="time"))
    with pytest.raises(QanomError, match=r"row 5.*'soon'.*Correct it"):
        notes(frame.assign(time=text.mask(text.index == 5, "soon")).iloc[np.r_[:80, 89:79:-1]])


@pytest.mark.parametrize("unit", ["dates", "milliseconds"])
def test_a_period_takes_out_the_cycle_without_flattering_the_training_rows(unit):
    frame = log_of(96 * 14, step="15min")
    frame["a"] += 30 * frame.time.dt.hour.between(8, 17)
    if unit == "milliseconds":
        frame["time"] = frame.time.dt.as_unit("ms").astype("int64")
    train = read_table(frame[: 96 * 4])
    log = LogEncoding.fit(train, None, "1d")
    own, later = (log.applied(t).features for t in (train, read_table(frame[384:], like=train)))
    # The median of three or four days adds its own noise. The flat column needs none of it.
    assert 1 < later[:, 0].std() < own[:, 0].std() * 1.05 < 1.45
    assert later[:, 1].std() == pytest.approx(1e-3, rel=0.07)


@pytest.mark.parametrize(
    ("period", "message"),
    [("daily", "such as 1d"), ("0", "such as 1d"), ("1d", "cover 0.14 periods"), ("1s", "longer")],
)
def test_a_period_must_suit_the_training_rows(period, message):
    with pytest.raises(QanomError, match=message):
        LogEncoding.fit(TRAIN, None, period)


def test_a_period_in_days_needs_a_clock_that_knows_them():
    table = read_table(log_of(200).assign(time=range(200)))
    with pytest.raises(QanomError, match="plain number"):
        LogEncoding.fit(table, None, "1min")
    assert LogEncoding.fit(table, None, "60").cycle.period == 60


@pytest.mark.parametrize("window", [None, 3])
def test_a_frame_without_normal_rows_says_so(window):
    with pytest.raises(QanomError, match="no normal rows"):
        make_detector(label="fault", window=window).fit(log_of(60).assign(fault=1))

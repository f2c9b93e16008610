"""Finding a table's clock, also where there is none to find."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qanom.app.datasets import load_split, read_source
from qanom.core.spec import Data
from qanom.errors import QanomError
from qanom.tables import read_table

N = 200
RNG = np.random.RandomState(0)
READINGS = pd.DataFrame(RNG.randn(N, 2).round(3), columns=["a", "b"])
DRIFTING = READINGS.cumsum().round(3)
SHUFFLE = RNG.permutation(N)
COUNT = np.arange(N)
ARRIVALS = RNG.exponential(30, N).cumsum()
# Over New Year, and through every hour of the day.
STAMPS = pd.Series(pd.date_range("2023-12-05 09:00", periods=N, freq="305min"))
SECONDS = (STAMPS - pd.Timestamp(0)).dt.total_seconds().to_numpy()


@pytest.fixture
def saved(read):
    return lambda frame, **options: read(frame.to_csv(index=False), **options)


def said(table):
    return " ".join(table.notes)


@pytest.mark.parametrize(
    "layout",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y-%m-%d %H:%M:%S,000",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y-%m-%d_%H-%M-%S",
        "%Y/%m/%d %H:%M",
        "%Y%m%dT%H%M%S",
        "%Y年%m月%d日 %H:%M",
        "%d.%m.%Y %H:%M",
        "%d.%m.%y %H:%M",
        "%d/%m/%Y %H:%M",
        "%d-%m-%Y %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%m/%d/%y, %H:%M",
        "%y/%m/%d %H:%M",
        "%d-%b-%y %H:%M",
        "%b %d, %Y %I:%M %p",
        "%d %B %Y %H:%M",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %H:%M:%S %Y",
        "[%d/%b/%Y:%H:%M:%S +0000]",
    ],
)
def test_dates_in_any_layout_and_order(saved, layout):
    table = saved(READINGS.assign(seen=STAMPS.dt.strftime(layout)).iloc[SHUFFLE])
    assert table.times.tolist() == SECONDS[SHUFFLE].tolist()
    assert (table.schema.columns, list(table.carried)) == (("a", "b"), ["seen"])
    assert "The clock is 'seen', from 2023-12-05 to 2024-01-16" in said(table)


@pytest.mark.parametrize("zone", ["%z", " %Z"])
def test_zones_order_the_hour_that_repeats(saved, zone):
    stamps = pd.date_range("2024-10-26 23:00", periods=N, freq="min", tz="UTC")
    local = stamps.tz_convert("Europe/Berlin").strftime(f"%Y-%m-%d %H:%M:%S{zone}")
    assert (np.diff(saved(READINGS.assign(at=local)).times) == 60).all()


SPLIT_DATES = {
    "Date,Time": {"Date": STAMPS.dt.strftime("%d/%m/%Y"), "Time": STAMPS.dt.strftime("%H:%M")},
    "day,at": {"at": STAMPS.dt.strftime("%I:%M:%S %p"), "day": STAMPS.dt.strftime("%Y%m%d")},
    "date,time": {"date": SECONDS // 86400 + 25569, "time": SECONDS % 86400 / 86400},
    "when": {"when": SECONDS / 86400 + 25569},
    "year,month,day,hour,minute": {
        part: getattr(STAMPS.dt, part) for part in ("year", "month", "day", "hour", "minute")
    },
}


@pytest.mark.parametrize("name", SPLIT_DATES)
@pytest.mark.parametrize("named", [False, True])
def test_dates_in_parts_and_as_numbers(saved, name, named):
    frame = READINGS.assign(**SPLIT_DATES[name]).iloc[SHUFFLE]
    table = saved(frame, time=name if named else None)
    assert (table.schema.time, table.schema.columns) == (name, ("a", "b"))
    assert table.times.tolist() == SECONDS[SHUFFLE].tolist()
    assert saved(frame, like=table.schema).times.tolist() == table.times.tolist()


def test_typed_dates_and_an_index_of_them():
    zoned = STAMPS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    for frame in (READINGS.assign(at=zoned), READINGS.set_index(pd.DatetimeIndex(STAMPS.values))):
        assert read_table(frame).times.tolist() == SECONDS.tolist()
    elapsed = READINGS.set_index(pd.to_timedelta(COUNT, "h"))
    assert read_table(elapsed).times.tolist() == (3600 * COUNT).tolist()


def test_times_of_day_run_through_midnight(saved):
    stamps = pd.date_range("2024-01-01 23:00", periods=N, freq="min").strftime("%H:%M:%S")
    table = saved(READINGS.assign(at=stamps).iloc[SHUFFLE])
    assert table.times.argsort().tolist() == SHUFFLE.argsort().tolist()
    assert (np.diff(saved(READINGS.assign(at=STAMPS.dt.time)).times) == 305 * 60).all()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Time_ms", 1200 + 500 * COUNT + RNG.randint(3, size=N)),
        ("Time (s)", ARRIVALS),
        ("time", COUNT // 4),
        ("Zeit", np.append(ARRIVALS[:-1], 1e6)),
        ("timestamp", np.exp(COUNT / 20)),
        ("ts", 1.7e12 + ARRIVALS),
        ("created_at", 1.7e9 + ARRIVALS),
        ("logged", 1.7e9 + 60 * COUNT),
        ("t", COUNT / 10),
        ("step", COUNT),
        ("cycle", COUNT + 1),
        ("seconds", 5 * COUNT),
        ("device_time_us", 999 * COUNT),
        ("sample", COUNT + 17),
        ("Messung", COUNT + 1),
    ],
)
@pytest.mark.parametrize("order", [COUNT, SHUFFLE])
def test_a_number_that_counts_time_or_rows(saved, name, values, order):
    table = saved(READINGS.assign(**{name: values}).iloc[order])
    assert (table.schema.time, table.schema.columns) == (name, ("a", "b"))
    assert table.times.tolist() == values[order].tolist()
    assert name in saved(READINGS.assign(**{name: values}), time="none").schema.columns


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("age", RNG.randint(18, 90, N)),
        ("price", RNG.choice(900, N, replace=False)),
        ("price", 100 + SHUFFLE),
        ("step", RNG.randint(1, 6, N)),
        ("h", COUNT / 100),
        ("voltage", COUNT / 7),
        ("T", 270 + COUNT / 4),
        ("response_time_ms", RNG.lognormal(4, 1, N)),
        ("response_time_ms", RNG.randint(20, 120, N)),
        ("time_in_hospital", RNG.randint(1, 15, N)),
        ("cycle_time", RNG.uniform(5, 9, N)),
        ("elapsed", RNG.exponential(50, N)),
        ("hour", RNG.randint(24, size=N)),
        ("year", RNG.randint(1970, 2024, N)),
        ("steps", RNG.randint(20_000, size=N)),
        ("frequency", RNG.normal(1.42e9, 1e5, N)),
    ],
)
def test_a_measurement_is_no_clock_though_the_rows_are_sorted_by_it(saved, name, values):
    frame = READINGS.assign(**{name: values, "b": values / values.std() + READINGS["b"] / 3})
    for rows in (frame, frame.sort_values(name), frame.sort_values(name, ascending=False)):
        table = saved(rows)
        assert (table.times, table.schema.columns) == (None, ("a", "b", name))
        assert "--time rows" not in said(table)


def test_a_duration_named_time_is_a_feature_with_a_note(saved):
    table = saved(READINGS.assign(time=RNG.exponential(size=N)))
    assert "time" in table.schema.columns and "'time' was not taken for the clock" in said(table)


@pytest.mark.parametrize("counter", ["row", "", "id", "n"])
@pytest.mark.parametrize("keys", [["a"], ["label"], ["label", "a"], ["site"], ["level"]])
def test_a_counter_of_sorted_rows_is_no_clock(saved, counter, keys):
    frame = READINGS.assign(label=COUNT % 4 == 0, site=[*"xyz"] * 66 + [*"xy"], level=COUNT % 5)
    frame["b"] += 3 * pd.factorize(frame[keys[0]], sort=True)[0] / frame[keys[0]].nunique()
    frame = frame.sort_values(keys)
    frame.insert(0, counter, COUNT)
    table = saved(frame, label="label")
    assert (table.times, table.schema.columns) == (None, ("a", "b", "level"))


def test_a_saved_index_is_the_clock_of_a_log_alone(read):
    assert read(READINGS.to_csv()).times is None
    ending_in_a_fault = DRIFTING.assign(label=COUNT > 180).iloc[SHUFFLE]
    assert read(ending_in_a_fault.to_csv(), label="label").times.tolist() == SHUFFLE.tolist()
    assert read_table(ending_in_a_fault, label="label").times is None


def test_the_order_of_the_rows_is_the_clock_only_if_no_sort_could_give_it(saved):
    assert saved(DRIFTING).schema.time == "rows" and "--time none" in said(saved(DRIFTING))
    hidden = RNG.normal(size=(N, 1))
    sorted_unseen = saved((READINGS + 1.5 * hidden).iloc[hidden.ravel().argsort()])
    assert sorted_unseen.times is None and "give --time rows" in said(sorted_unseen)
    assert not saved(READINGS).notes and not saved(DRIFTING, time="none").notes
    assert saved(DRIFTING, time="rows").times.tolist() == COUNT.tolist()


def test_other_dates_and_codes_lose_no_table(saved):
    born = (STAMPS - pd.to_timedelta(RNG.randint(9000, 20_000, N), "D")).dt.date
    frame = READINGS.assign(
        date_of_birth=born.mask(COUNT % 9 == 0, "unknown"),
        closed=STAMPS[SHUFFLE].where(COUNT % 3 == 0).to_numpy(),
        version=[f"1.{n % 9 + 1}.{n % 20 + 10}" for n in COUNT],
        host=[f"10.1.12.{n}" for n in COUNT],
        exported="2024-05-01",
    )
    assert saved(frame).times is None
    assert saved(frame.assign(visit=STAMPS)).schema.time == "visit"


def test_two_clocks_must_agree(saved):
    frame = READINGS.assign(day=STAMPS.dt.date, uptime=7 * COUNT, RECORD=COUNT)
    table = saved(frame)
    assert (table.schema.time, table.schema.columns) == ("uptime", ("a", "b"))
    frame["uptime"] = 7 * SHUFFLE
    with pytest.raises(QanomError, match=r"(?s)Both 'day' and 'uptime' could be.*--time"):
        saved(frame)
    assert saved(frame, time="Day").schema.columns == ("a", "b")
    assert saved(frame, ignore="uptime").schema.time == "day"
    frame = READINGS.assign(Time=ARRIVALS, delivered=STAMPS.dt.date.to_numpy()[SHUFFLE])
    with pytest.raises(QanomError, match="Both 'Time' and 'delivered'"):
        saved(frame)
    frame = READINGS.assign(at=STAMPS, time=STAMPS.dt.time).iloc[SHUFFLE]
    assert saved(frame).schema.time == "at"


def test_an_ignored_column_is_no_clock_unless_it_is_named(read):
    text = READINGS.assign(Time=ARRIVALS).to_csv()
    assert read(text, ignore="Time").times is None
    assert read(text, ignore="Time", time="Time").times.tolist() == ARRIVALS.tolist()


@pytest.mark.parametrize("cell", ["", "ERR", "2024-13-45 00:00:00"])
def test_a_row_without_a_time_is_placed_named_or_dropped(saved, cell):
    frame = READINGS.assign(at=STAMPS.astype(str).mask(COUNT == 7, cell))
    table = saved(frame)
    assert table.times.tolist() == SECONDS.tolist() and "Placed 1 row" in said(table)
    with pytest.raises(QanomError, match=rf"row {SHUFFLE.argsort()[7]} \(line.*'at'.*needs a time"):
        saved(frame.iloc[SHUFFLE])
    assert len(saved(frame.iloc[SHUFFLE], missing="drop")) == N - 1
    assert len(saved(frame.iloc[SHUFFLE], like=table.schema)) == N


def test_a_clock_that_was_reset_is_pointed_out(saved):
    assert "steps back at row 150" in said(saved(READINGS.assign(Time_ms=COUNT % 150 * 500)))


@pytest.mark.parametrize(
    ("time", "message"),
    [
        ("stamp", "--time names 'stamp', which is not a column.*rows and none"),
        ("site", "holds 'north', but --time needs dates"),
        ("a,b", "Give one column, or a date and a time of day"),
        ("label", "and so does --label"),
    ],
)
def test_a_wrong_clock_is_refused(saved, time, message):
    with pytest.raises(QanomError, match=message):
        saved(READINGS.assign(site="north", label=0), label="label", time=time)


def test_days_that_could_be_months_are_refused_if_the_order_hangs_on_it(read):
    with pytest.raises(QanomError, match=r"'01/02/2024'.*which part is the day"):
        read("at,a\n01/02/2024,1\n02/01/2024,2\n03/03/2024,3\n")
    assert "to 2024-02-03" in said(read("at,a\n01/02/2024,1\n02/02/2024,2\n03/02/2024,3\n"))


def test_with_a_label_the_earlier_rows_train(tmp_path):
    label = np.isin(COUNT, [5, 190])
    READINGS.assign(at=STAMPS, label=label)[::-1].to_csv(tmp_path / "log.csv", index=False)
    split = load_split(Data(table=tmp_path / "log.csv", label="label", train_size=100), 0)
    assert split.train.times.tolist() == np.delete(SECONDS[:101], 5).tolist()
    assert (N - 1 - split.test.rows).tolist() == [*range(N - 1, 100, -1), 5]
    assert "earlier anomalies (1)" in split.notes[-1]


@settings(max_examples=10, deadline=None)
@given(
    seed=st.integers(0, 1000),
    repeats=st.sampled_from([1, 3, 70]),
    options=st.sampled_from(
        [
            {},
            {"train_size": 50, "test_size": 40},
            {"label": "bad"},
            {"label": "bad", "test_size": 30},
        ]
    ),
)
def test_shuffled_lines_give_the_same_split(tmp_path, seed, repeats, options):
    rng = np.random.RandomState(seed)
    frame = READINGS.assign(at=STAMPS[COUNT // repeats].to_numpy(), bad=rng.rand(N) < 0.1)
    frame = frame.assign(b=frame["b"].mask(rng.rand(N) < 0.2), kind=rng.choice([*"uv"], N))
    order, splits = rng.permutation(N), []
    for rows in (frame, frame.iloc[order]):
        rows.to_csv(tmp_path / "log.csv", index=False)
        data = Data(table=tmp_path / "log.csv", missing="fill", categorical="kind", **options)
        splits.append(load_split(data, seed))
    first, second = splits
    assert np.array_equal(first.train.features, second.train.features)
    assert np.array_equal(first.train.rows, order[second.train.rows])
    back = order[second.test.rows].argsort()
    assert np.array_equal(first.test.features, second.test.features[back])


def test_the_pumps_logs_are_split_in_time(shared_data):
    data = Data(table=shared_data / "skab/valve1/1.csv", label="anomaly", ignore="changepoint")
    split = load_split(data, 0)
    assert split.train.schema.time == "datetime"
    assert split.train.rows.max() < split.test.rows[split.test.labels == 0].min()


def test_the_fraud_tables_time_is_its_clock_unless_ignored(shared_data):
    table = shared_data / "creditcard_subset.csv"
    assert read_source(Data(table=table, label="Class")).schema.time == "Time"
    assert read_source(Data(table=table, label="Class", ignore="Time,Amount")).times is None

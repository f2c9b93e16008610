"""Data sets that need no file, and the split into training and scored rows."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qanom.core.spec import Data
from qanom.errors import QanomError
from qanom.tables import (
    Endings,
    LogEncoding,
    Table,
    ending_of,
    in_sequence,
    read_table,
    window_hint,
    with_clock,
)

_TRAINING_SHARE = 0.7
_OPENML_FRAUD_ID = 1597
_NOT_FRAUD_FEATURES = ["Time", "Amount"]


@dataclass(frozen=True)
class Split:
    train: Table
    test: Table
    notes: tuple[str, ...] = ()
    # What made the features of both, if they are windows or have a period taken out.
    log: LogEncoding | None = None

    @classmethod
    def of(cls, train: Table, test: Table, *own_notes: str) -> Split:
        """Only the training rows decide which categories are known, and what fills a gap."""
        train = train.in_time_order().for_training()
        test = test.take(np.argsort(test.rows)).following(train)
        notes = (*train.notes, *test.notes, *train.schema.category_notes(), *own_notes)
        return cls(train, test, tuple(dict.fromkeys(notes)))

    @classmethod
    def of_log(
        cls, data: Data, train: Table, test: Table, scored: np.ndarray, *notes: str
    ) -> Split:
        """The `scored` positions of `test`. Their windows also hold its other rows."""
        whole = cls.of(train, test, *notes)
        train = whole.train.take(in_sequence(whole.train)[0])
        log = LogEncoding.fit(train, data.window, data.period)
        endings = Endings()
        endings.add(ending_of(train, log.window, None))
        samples = log.applied(whole.test, endings.before(test))
        if len(scored) < len(test):
            samples = samples.take(np.isin(samples.rows, test.rows[scored]))
        notes = tuple(dict.fromkeys([*whole.notes, *samples.notes]))
        return cls(log.applied(train), samples, notes, log)

    @property
    def window(self) -> int:
        """The rows in a sample."""
        return 1 if self.log is None else self.log.window

    @property
    def shape(self) -> tuple[int, int, int]:
        """Training rows, rows to score, and columns."""
        return len(self.train), len(self.test), self.train.features.shape[1]

    @property
    def scores_itself(self) -> bool:
        """Whether the training rows were taken, without labels, from the rows that are scored."""
        train, test = self.train, self.test
        _, ours, theirs = np.intersect1d(train.rows, test.rows, return_indices=True)
        same = len(ours) > 0 and np.array_equal(train.features[ours], test.features[theirs])
        return same and test.labels is None


def breast_cancer() -> pd.DataFrame:
    """The Wisconsin diagnostic data in scikit-learn: all benign rows, every tenth malignant one."""
    from sklearn.datasets import load_breast_cancer

    frame = load_breast_cancer(as_frame=True).frame
    frame["malignant"] = 1 - frame.pop("target")
    rare = (frame["malignant"] == 0) | (frame["malignant"].cumsum() % 10 == 1)
    return frame[rare].reset_index(drop=True)


def fraud() -> pd.DataFrame:
    """The credit-card fraud table from OpenML, without Time and Amount. scikit-learn caches it."""
    from sklearn.datasets import fetch_openml

    try:
        frame = fetch_openml(data_id=_OPENML_FRAUD_ID, as_frame=True, n_retries=1).frame
    except OSError as error:
        raise QanomError(
            f"Cannot fetch the fraud table from OpenML ({error}). Give it as a file instead, with "
            "--label Class --ignore Time,Amount."
        ) from None
    return frame.drop(columns=_NOT_FRAUD_FEATURES, errors="ignore").astype({"Class": int})


def synthetic(n_train: int = 500, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The paper's two Gaussian clusters: training rows, and 86 normal and 39 uniform test rows."""
    rng = np.random.RandomState(seed)
    train = 0.3 * rng.randn(n_train // 2, 2)
    anomalies = rng.uniform(-4, 4, (39, 2))
    normal = 0.3 * rng.randn(43, 2)

    def frame(rows: list[np.ndarray], n_anomalies: int) -> pd.DataFrame:
        table = pd.DataFrame(np.vstack(rows), columns=["x1", "x2"])
        return table.assign(label=(np.arange(len(table)) >= len(table) - n_anomalies).astype(int))

    return frame([train + 2, train - 2], 0), frame([normal + 2, normal - 2, anomalies], 39)


_NAMED = {"breast-cancer": (breast_cancer, "malignant"), "fraud": (fraud, "Class")}


def read_source(data: Data) -> Table | None:
    """The whole table that `data` names, before any split. None if each seed generates its own."""
    if data.table == "synthetic" and not Path(data.table).is_file():
        return None
    source: str | pd.DataFrame = data.table
    label, ignore = data.label, data.ignore
    if data.table in _NAMED and not Path(data.table).is_file():
        load, own_label = _NAMED[data.table]
        source, label = load(), label or own_label
        # One spec serves for the fraud table as a file and from OpenML.
        ignore = tuple(name for name in ignore if name not in _NOT_FRAUD_FEATURES)
    # What the options name may be in the test table alone.
    options: dict[str, Any] = data.reading() | {"label": label, "ignore": ignore}
    return read_table(source, **options, strict=data.test is None)


def _read_test(data: Data, train: Table) -> Table:
    assert data.test is not None
    test = read_table(data.test, ignore=data.ignore, missing=data.missing, like=train.schema)
    for table, other, name in ((train, test, data.table), (test, train, data.test)):
        for (option, value), message in table.absent.items():
            unlabelled = option.endswith("-value") and other.labels is None
            if (option, value) in other.absent or unlabelled:
                raise QanomError(f"{name}: {message}")
    return test


def load_split(data: Data, seed: int, table: Table | None = None) -> Split:
    """Training rows and rows to score. `table` is `read_source(data)`, if it has been read."""
    table = read_source(data) if table is None else table
    as_log = bool(data.window or data.period)
    if table is None:
        return _synthetic_split(data, seed)
    table = (with_clock(table, data.time) if as_log else table).in_time_order()
    # The paper's own generator and order of draws, so that its seeds give its splits.
    rng = np.random.RandomState(seed)
    normal = np.arange(len(table)) if table.labels is None else np.flatnonzero(table.labels == 0)
    held_out = data.test is None and table.labels is not None
    if data.test_anomalies is not None and not held_out:
        raise QanomError("test_anomalies needs --label, and a held-out split instead of --test.")
    size = data.train_size or (_TRAINING_SHARE if held_out else None)
    train = _draw(rng, normal, size, "train_size", "normal rows")
    if as_log or (held_out and table.times is not None):
        train = normal[: len(train)]
    if held_out:
        test, scored = table, _held_out(rng, table, train, data)
    else:
        test = table if data.test is None else _read_test(data, table).in_time_order()
        scored = np.sort(_draw(rng, np.arange(len(test)), data.test_size, "test_size", "rows"))
    training = table.take(train)
    notes = window_hint(training, data.window)
    notes += _time_notes(table, train, scored) if held_out else []
    if as_log:
        return Split.of_log(data, training, test, scored, *notes)
    return Split.of(training, test.take(scored), *notes)


def _time_notes(table: Table, train: np.ndarray, scored: np.ndarray) -> list[str]:
    """Of a split in time, by positions in the ordered table."""
    if table.times is None:
        return []
    note = f"The {len(train):,} earliest normal rows train, and later rows are scored."
    if early := np.count_nonzero(scored < train[-1]):
        note += f" So are the earlier anomalies ({early:,}), which never train."
    return [note]


def _synthetic_split(data: Data, seed: int) -> Split:
    n_train = data.train_size or 500
    if not (isinstance(n_train, int) and 2 <= n_train <= 10_000_000):
        raise QanomError("The synthetic data takes a train_size from 2 to 10,000,000 rows.")
    if data.test or data.test_size not in (None, 125) or data.test_anomalies not in (None, 39):
        raise QanomError("The synthetic data has its own 125 test rows, 39 of them anomalies.")
    if data.window or data.period:
        raise QanomError("The synthetic data is no log. Leave out --window and --period.")
    train, test = synthetic(n_train, seed)
    options: dict[str, Any] = {"label": "label"} | data.reading()
    table = read_table(train, **options, strict=False)
    if unknown := [text for (option, _), text in table.absent.items() if "value" not in option]:
        raise QanomError(unknown[0])
    return Split(table, read_table(test, like=table))


def _count(size: float, available: int) -> int:
    return int(size) if size >= 1 else max(1, round(size * available))


def _draw(
    rng: np.random.RandomState, pool: np.ndarray, size: float | None, option: str, kind: str
) -> np.ndarray:
    if not len(pool):
        raise QanomError(f"The table has no {kind}. Check --label and the values that you name.")
    if size is None:
        return pool
    if _count(size, len(pool)) > len(pool):
        raise QanomError(f"{option} asks for {size:,} {kind}, and there are {len(pool):,}.")
    return rng.choice(pool, _count(size, len(pool)), replace=False)


def _held_out(
    rng: np.random.RandomState, table: Table, train: np.ndarray, data: Data
) -> np.ndarray:
    """The rest of the table, or a sample of it with the table's share of anomalies."""
    assert table.labels is not None
    anomalies = np.flatnonzero(table.labels)
    normal = np.setdiff1d(np.flatnonzero(table.labels == 0), train)
    if data.test_size is None and data.test_anomalies is None:
        if not len(normal) + len(anomalies):
            raise QanomError("train_size leaves no row to score. Lower it, or give --test.")
        return np.union1d(normal, anomalies)
    total = _count(data.test_size, len(table)) if data.test_size else None
    n_anomalies = data.test_anomalies
    if n_anomalies is None:
        assert total is not None
        usual = max(1, round(total * len(anomalies) / len(table)), total - len(normal))
        n_anomalies = min(usual, len(anomalies))
    n_normal = len(normal) if total is None else total - n_anomalies
    if not (0 <= n_normal <= len(normal) and n_anomalies <= len(anomalies)):
        raise QanomError(
            f"test_size asks for {n_normal:,} normal rows and {n_anomalies:,} anomalies, and "
            f"{len(normal):,} and {len(anomalies):,} are left after training."
        )
    drawn = [rng.choice(normal, n_normal, False), rng.choice(anomalies, n_anomalies, False)]
    return np.sort(np.concatenate(drawn))

"""What a report may say of the threshold and its false alarms, given the run's own counts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.stats import betabinom

from qanom.app.datasets import Split

_COVERED = 0.99


def calibration(rate: float, n_scores: int, what: str = "rows") -> str:
    source = f"The threshold rests on {n_scores:,} calibration scores from the training {what}"
    if _rank(rate, n_scores):
        return f"{source}, and aims at a false-alarm rate of {rate:g}."
    return (
        f"{source}. They are too few to guarantee a false-alarm rate of {rate:g}, so it is "
        "extrapolated."
    )


def usual_alarms(rate: float, n_scores: int, n_normal: int) -> tuple[int, int]:
    """The counts between which 99% of independent draws of calibration and test rows stay.

    The share of normal rows beyond the k-th worst of n is Beta(k, n + 1 - k).
    """
    rank = _rank(rate, n_scores)
    low, high = betabinom.interval(_COVERED, n_normal, rank, n_scores + 1 - rank)
    return int(low), int(high)


def _rank(rate: float, n_scores: int) -> int:
    return int(rate * (n_scores + 1) + 1e-9)


@dataclass(frozen=True)
class Alarms:
    """`text` follows the threshold. `warning` is for a measured rate that misses the aim."""

    text: str
    warning: str = ""

    @classmethod
    def of(cls, split: Split, flagged: np.ndarray, rate: float | None, n_scores: int) -> Alarms:
        labels = split.test.labels
        normal = flagged if labels is None else flagged[labels == 0]
        count, total = int(normal.sum()), len(normal)
        measured = ""
        if labels is not None and total:
            measured = (
                f" Of the {total:,} scored rows that are labelled normal, it flags {count:,}: "
                f"a rate of {count / total:.3f}."
            )
        if rate is None or not n_scores:
            return cls(f"It is the model's own boundary, with no false-alarm rate set.{measured}")
        text, is_log = calibration(rate, n_scores) + measured, split.train.schema.time is not None
        if split.scores_itself or not total or not _rank(rate, n_scores):
            return cls(text)
        low, high = usual_alarms(rate, n_scores, total)
        if is_log:  # its rows are not independent, so chance allows more than that
            text += " In a log, the aim holds only while normal rows stay like those that trained."
        elif labels is None:
            text += (
                f" If all {total:,} scored rows were normal, independent and like the training "
                f"rows, {low:,} to {high:,} would be flagged in {_COVERED:.0%} of cases."
            )
        else:
            text += (
                f" For independent rows like the training rows it flags {low:,} to {high:,} in "
                f"{_COVERED:.0%} of cases."
            )
        if labels is None or count <= high:
            return cls(text)
        return cls(
            text,
            f"{count / total:.1%} of the normal rows are flagged, where {100 * rate:g}% was asked "
            "for. Do not rely on the p-values for rows like these.",
        )

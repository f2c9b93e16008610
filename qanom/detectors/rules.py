"""The classical rules that can overrule the kernel's verdict. None of them changes a score."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace

import numpy as np

from qanom.detectors.far_cells import FAR_SHARE, FarCells, Gaps
from qanom.detectors.preprocessing.encoding import BaseEncoding
from qanom.detectors.rare_modes import RareModes

log = logging.getLogger("qanom")

FAR_CELL = "far from its training values"
WRAPPED = "an angle may have wrapped round"
RARE_MODE = "in a rare mode of the training rows"
_MOST_IN_RARE_MODES = 0.15


@dataclass(frozen=True)
class Verdicts:
    """What a detector makes of some rows.

    Attributes:
        normality: The kernel's scores, as `score_samples` gives them.
        flagged: Whether each row is an anomaly.
        p_value: The chance that a normal row looks as anomalous. None without a false-alarm rate.
        rule: The classical rule that decided a row's verdict, or "" where the kernel did.
        far_feature: Where that rule is a far cell, its position among the features. Else -1.
        certain: Whether a rule would give the same verdict whatever the shots.
    """

    normality: np.ndarray
    flagged: np.ndarray
    p_value: np.ndarray | None
    rule: np.ndarray
    far_feature: np.ndarray
    certain: np.ndarray

    @classmethod
    def of_kernel(
        cls, normality: np.ndarray, offset: float, p_value: np.ndarray | None
    ) -> Verdicts:
        count = len(normality)
        no_rule = np.full(count, "", object), np.full(count, -1), np.zeros(count, bool)
        return cls(normality, normality < offset, p_value, *no_rule)


@dataclass(frozen=True)
class Rules:
    """A row of a rare mode is normal. One with a far cell or a wrapped angle is an anomaly."""

    encoding: BaseEncoding
    # Without a rate the model's own boundary decides alone.
    rate: float | None = None
    far_cells: FarCells | None = None
    rare_modes: RareModes | None = None

    @classmethod
    def of(
        cls,
        encoding: BaseEncoding,
        X: np.ndarray,
        order: np.ndarray,
        rate: float | None,
        of_windows: bool,
    ) -> Rules:
        """Among windows, any drift would be a far cell, and any one spike a rare mode."""
        if rate is None or of_windows:
            return cls(encoding, rate)
        return cls(encoding, rate, FarCells.of(X, order, rate), RareModes.of(X, order))

    def knowing(self, rows: np.ndarray) -> Rules:
        """The rules after an update. `rows` are the added rows and some training rows."""
        if self.far_cells is None:
            return self
        far_cells = replace(self.far_cells, added=Gaps.of(rows))
        rare_modes = RareModes.of(rows, np.arange(len(rows)))
        return replace(self, far_cells=far_cells, rare_modes=rare_modes)

    def leave_to_kernel(self, rows: np.ndarray) -> np.ndarray:
        """Which rows set the kernel's threshold. Those of rare modes would raise it for nothing."""
        if self.rare_modes is not None:
            in_mode = self.rare_modes.p_values(rows) > 0
            if in_mode.mean() <= _MOST_IN_RARE_MODES:
                return ~in_mode
        return np.ones(len(rows), bool)

    def applied(self, kernel: Verdicts, rows: np.ndarray, clean: bool, n_scores: int) -> Verdicts:
        """Rare modes count only if `clean`. `n_scores` is the number of calibration scores."""
        wrapped = self.encoding.beyond_span(rows) > 0
        if kernel.p_value is None:
            _warn_of(np.flatnonzero(wrapped))
        if kernel.p_value is None or self.rate is None:
            return kernel
        far = self.far_cells.find(rows) if self.far_cells else np.full(len(rows), -1)
        in_mode = np.zeros(len(rows))
        if clean and self.rare_modes is not None:
            in_mode = self.rare_modes.p_values(rows)
        # A mode's few rows cover little of each column, so a far cell means less there.
        vouched = in_mode > self.rate
        alarm = wrapped | ((far >= 0) & ~vouched)
        flagged = alarm | (kernel.flagged & ~vouched)
        overruled = flagged != kernel.flagged
        rule = np.full(len(rows), "", object)
        rule[overruled], rule[overruled & flagged], rule[wrapped] = RARE_MODE, FAR_CELL, WRAPPED
        p_value = np.where(overruled & vouched, in_mode, kernel.p_value)
        least = max(1 / (1 + n_scores), FAR_SHARE * self.rate)
        p_value[alarm] = np.minimum(kernel.p_value[alarm], least)
        far = np.where(rule == FAR_CELL, far, -1)
        return Verdicts(kernel.normality, flagged, p_value, rule, far, alarm | vouched)


def _warn_of(wrapped: np.ndarray) -> None:
    if len(wrapped):
        log.warning(
            "%d scored row(s) lie so far outside the training rows that their angles may wrap "
            "round and look normal: number %s of those given. A false-alarm rate flags them.",
            len(wrapped),
            ", ".join(map(str, wrapped[:8])) + ", ..." * (len(wrapped) > 8),
        )

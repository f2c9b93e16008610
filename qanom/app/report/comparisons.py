"""The detectors of one grid on one data set, and the paired differences between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from qanom.app.report.bootstrap import Interval, Replicates, RowBootstrap, Scored
from qanom.app.report.control import NO_CIRCUIT
from qanom.app.report.diagnostics import LEAST_CONCENTRATION
from qanom.app.report.metrics import background_rejection

CHOSEN = "qanom, tuned"
EFFICIENCIES = np.linspace(0.02, 1, 99)

# Each detector is compared with at most this many earlier ones along an axis, so that the pairs
# of a long axis do not grow with its square.
_MOST_RIVALS = 12


def rejection_curve(seeds: Sequence[Scored]) -> np.ndarray:
    """The geometric mean at each of `EFFICIENCIES`, from where the test rows can show it.

    While one normal row passes at most, they only bound it.
    """
    curves = np.array([background_rejection(one.labels, one.score, EFFICIENCIES) for one in seeds])
    bounds = np.array([[np.count_nonzero(one.labels == 0)] for one in seeds])
    bounded = (curves == bounds).mean(axis=0) > 0.5
    return np.where(np.append(bounded[1:], False), np.nan, np.exp(np.log(curves).mean(axis=0)))


@dataclass(eq=False)
class Contender:
    """A model or a baseline at one value of each axis that matters to it, over its seeds."""

    model: str
    at: dict[str, Any]
    name: str
    cells: pd.DataFrame
    replicates: Replicates
    intervals: dict[str, Interval]
    curve: np.ndarray
    # For a control, the model whose circuit it leaves out.
    control_of: str | None = None

    @property
    def is_chosen(self) -> bool:
        """Whether it is, for each seed, the cell that did best on the validation rows."""
        return self.model == CHOSEN

    @property
    def is_noise(self) -> bool:
        return bool(self.cells["concentration"].median() < LEAST_CONCENTRATION)

    @property
    def is_baseline(self) -> bool:
        return bool(self.cells["baseline"].iloc[0])

    @property
    def is_quantum(self) -> bool:
        """A model of the grid may be classical too."""
        return not self.is_baseline and bool(self.cells["classical"].ne(True).all())

    def meets(self, other: Contender) -> bool:
        return all(self.at[axis] == other.at[axis] for axis in self.at.keys() & other.at.keys())

    def minus(self, other: Contender) -> dict[str, Interval]:
        return (self.replicates - other.replicates).intervals()


class Panel:
    """`cells` are rows of results.csv, and `scored` gives the scores of one of them."""

    def __init__(
        self,
        cells: pd.DataFrame,
        axes: list[str],
        scored: Callable[[Any], Scored],
        signal_efficiency: float,
        reference: str | None,
    ) -> None:
        self.grid, self.dataset = cells[["grid", "dataset"]].iloc[0]
        self.title = self.dataset if self.grid == "grid" else f"{self.grid} ({self.dataset})"
        self.cells, self.axes, self.signal_efficiency = cells, axes, signal_efficiency
        is_control = cells["control_of"].notna()
        own, classical = cells[~cells["baseline"]], cells[cells["baseline"] & ~is_control]
        self.models = list(own["model"].unique())
        splits = classical.drop_duplicates("scores").itertuples()
        keys = np.concatenate([np.unique(scored(split).keys) for split in splits])
        bootstrap = RowBootstrap(keys, signal_efficiency, len(cells))
        splitting = [axis for axis in axes if _changes_the_split(classical, axes, axis)]
        self._splitting = splitting
        chosen = own[own["chosen"]]
        its_controls = cells[is_control & cells["scores"].isin(chosen["scores"])]
        parts = [
            (chosen.assign(model=CHOSEN), splitting),
            (own, axes),
            (its_controls.assign(model=f"{NO_CIRCUIT} ({CHOSEN})", control_of=CHOSEN), splitting),
            (cells[is_control], axes),
            (classical, splitting),
        ]
        self.variants = [
            self._variant(group.drop_duplicates("seed"), told, bootstrap, scored)
            for part, told in parts
            for _, group in part.groupby([*told, "model"], sort=False)
        ]
        self._reference = reference if reference in set(cells["model"]) else None

    @cached_property
    def best(self) -> Contender:
        """The model and values of the highest mean average precision. Quantum ones come first."""
        own = (v for v in self.variants if not (v.is_baseline or v.is_chosen))
        return max(own, key=lambda v: (v.is_quantum, v.intervals["average_precision"].value))

    def classical_beside(self, variant: Contender) -> list[Contender]:
        """The baselines and the grid's classical models, on its splits."""
        return [
            other
            for other in self.variants
            if not (other.is_quantum or other.control_of or other is variant)
            and all(other.at[axis] == variant.at[axis] for axis in self._splitting)
        ]

    @cached_property
    def leader(self) -> Contender:
        """What the finding speaks of: the chosen cells on the splits of the best, or else that."""
        return next((v for v in self.variants if v.is_chosen and v.meets(self.best)), self.best)

    @property
    def is_log(self) -> bool:
        return bool(self.cells["clock"].notna().any())

    @property
    def has_one_split(self) -> bool:
        """With one seed, or where all seeds train on the same rows."""
        return all(variant.cells["training_rows"].nunique() == 1 for variant in self.variants)

    def _variant(
        self,
        cells: pd.DataFrame,
        axes: list[str],
        bootstrap: RowBootstrap,
        scored: Callable[[Any], Scored],
    ) -> Contender:
        model, at = cells["model"].iloc[0], {axis: cells[axis].iloc[0] for axis in axes}
        named = [] if at and self.models == [model] else [model]
        name = ", ".join([*named, *(f"{axis.replace('_', ' ')} {at[axis]}" for axis in axes)])
        seeds = list(map(scored, cells.itertuples()))
        replicates = bootstrap.replicates(seeds, list(cells["seed"]))
        curve = rejection_curve(seeds)
        of = next(iter(cells["control_of"].dropna()), None)
        return Contender(model, at, name, cells, replicates, replicates.intervals(), curve, of)

    def reference_of(self, variant: Contender) -> Contender | None:
        """The reference model at the same values. A lone model meets its own first variant."""
        if self._reference is None and len(self.models) == 1 and self.axes:
            return next(other for other in self.variants if not other.is_chosen)
        model = self._reference or self.models[0]
        found = [other for other in self.variants if other.model == model and other.meets(variant)]
        return found[0] if len(found) == 1 else None

    def rivals_of(self, variant: Contender) -> list[Contender]:
        """Its reference, its control, and the baselines on its splits."""
        baselines = [
            other
            for other in self.variants
            if other.is_baseline
            and other.control_of in (None, variant.model)
            and other.meets(variant)
        ]
        rivals = dict.fromkeys([self.reference_of(variant), *baselines])
        return [rival for rival in rivals if rival is not None and rival is not variant]

    def pairs(self) -> Iterator[tuple[Contender, Contender]]:
        """Each model with its rivals, and with earlier ones that differ in one respect only."""
        earlier: dict[tuple[Any, ...], list[Contender]] = defaultdict(list)
        for variant in (variant for variant in self.variants if not variant.is_baseline):
            place, rivals = (variant.model, *variant.at.values()), self.rivals_of(variant)
            for free in range(0 if variant.is_chosen else len(place)):
                line = earlier[free, *place[:free], *place[free + 1 :]]
                rivals += line[:_MOST_RIVALS]
                line.append(variant)
            yield from ((variant, rival) for rival in dict.fromkeys(rivals))

    def summary(self) -> Iterator[dict[str, Any]]:
        for variant in self.variants:
            place = {"name": variant.name, "model": variant.model, **variant.at}
            yield from self._records(place, variant.replicates)

    def differences(self) -> Iterator[dict[str, Any]]:
        for first, second in self.pairs():
            place = {"name": first.name, "against": second.name}
            yield from self._records(place, first.replicates - second.replicates)

    def _records(self, place: dict[str, Any], replicates: Replicates) -> Iterator[dict[str, Any]]:
        place = {"grid": self.grid, "dataset": self.dataset, **place}
        for metric, found in replicates.intervals().items():
            if not np.isnan(found.value):
                ends = {"value": found.value, "low": found.low, "high": found.high}
                yield place | {"seeds": len(replicates.seeds), "metric": metric, **ends}


def _changes_the_split(baselines: pd.DataFrame, axes: list[str], axis: str) -> bool:
    others = [name for name in axes if name != axis]
    return bool(baselines.groupby([*others, "seed"])["scores"].nunique().max() > 1)

"""What a mitigation technique provides, and which ones a setting names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from qanom.core.plugins import lookup, names
from qanom.errors import QanomError
from qanom.protocols import Protocol
from qanom.records import Block, Estimate, Variant


class Mitigation(BaseEstimator):
    """A technique that works with every protocol. A subclass that sets `name` can be chosen by it.

    It overrides any of three steps: which variants of each circuit are measured, how their stored
    shots are corrected, and how their values are combined. No step changes what is stored.

    Example:
        >>> class Clip(Mitigation):
        ...     def combine(self, values):
        ...         return values[0].clip(-1, 1)
        >>> Clip().combine([np.array([0.5, 1.02])])
        array([0.5, 1. ])
    """

    name: ClassVar[str]

    def variants(self) -> Sequence[Variant]:
        """The forms in which every circuit is measured, each with all of its shots."""
        return (Variant(),)

    def correct(self, block: Block) -> Block:
        """Some stored shots and their readout calibration, as the estimator is to read them."""
        return block

    def combine(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """The mitigated values, entry by entry, from an array for each variant.

        They are what the protocol measures: kernel entries, or for a projected kernel each
        qubit's expectation values.
        """
        return values[0]

    def squared_bias(self, estimates: Sequence[Estimate]) -> np.ndarray | float:
        """The square of the systematic error that `combine` may leave, however many the shots."""
        return 0.0

    def combined(self, estimates: Sequence[Estimate], with_bias: bool = True) -> Estimate:
        """`combine` of the variants, whose error bars are propagated by central differences."""
        values = [estimate.value for estimate in estimates]

        def stderr() -> np.ndarray:
            def moved(index: int, step: np.ndarray) -> np.ndarray:
                return self.combine([*values[:index], values[index] + step, *values[index + 1 :]])

            steps = enumerate(estimate.stderr() for estimate in estimates)
            variance = sum((moved(i, step) - moved(i, -step)) ** 2 for i, step in steps) / 4
            return np.sqrt(variance + (self.squared_bias(estimates) if with_bias else 0))

        def replicates(rng: np.random.Generator) -> Iterator[np.ndarray]:
            return map(self.combine, zip(*(e.replicates(rng) for e in estimates), strict=False))

        return replace(
            estimates[0], value=self.combine(values), stderr=stderr, replicates=replicates
        )


def combine_variants(
    techniques: Sequence[Mitigation], estimates: Sequence[Estimate], with_bias: bool = True
) -> Estimate:
    """The last technique's variants vary fastest among `estimates`, so it is combined first."""
    for technique in reversed(techniques):
        step = len(technique.variants())
        starts = range(0, len(estimates), step)
        estimates = [technique.combined(estimates[at : at + step], with_bias) for at in starts]
    return estimates[0]


def mitigation_names(mitigation: Any) -> list[Any]:
    """`mitigation` is names in a list or joined by "+" or ",". A list may hold instances too."""
    if isinstance(mitigation, str):
        mitigation = mitigation.replace(",", "+").split("+")
    listed = mitigation if isinstance(mitigation, Iterable) else [mitigation]
    return [item if isinstance(item, Mitigation) else str(item).strip() for item in listed]


def choose_mitigations(mitigation: Any, protocol: Protocol) -> frozenset[str]:
    """The named corrections of the protocol's own estimator. "auto" stands for its usual ones."""
    given = {name for name in mitigation_names(mitigation) if isinstance(name, str)}
    unknown = {name for name in given - {"auto", "none", *protocol.mitigations} if ":" not in name}
    if unknown and (unknown := unknown - set(names(Mitigation))):
        raise QanomError(
            f"The {protocol.name} protocol has no mitigation {min(unknown)!r}. Choose from: "
            f"{', '.join(('auto', 'none', *protocol.mitigations, *names(Mitigation)))}."
        )
    usual = protocol.default_mitigations() if "auto" in given else ()
    return frozenset(given & set(protocol.mitigations)) | frozenset(usual)


def techniques_of(mitigation: Any, protocol: Protocol) -> list[Mitigation]:
    """The named `Mitigation` plug-ins, in the order given."""
    choose_mitigations(mitigation, protocol)
    own = ("auto", "none", *protocol.mitigations)
    return [
        item if isinstance(item, Mitigation) else lookup(Mitigation, item)()
        for item in mitigation_names(mitigation)
        if item not in own
    ]

"""How a protocol's circuits are shared out among twirls, and how many twirls a kernel takes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from qanom.backends import Backend
from qanom.core.limits import check_count
from qanom.errors import QanomError
from qanom.mitigation import twirling
from qanom.protocols import RandomizedMeasurements, SampledProtocol
from qanom.records import Block, Plan, Points, Variant

MAX_TWIRLS = 256
# In the order of preference. The first that divides the shots is the default.
_USUAL = (16, 8, 20, 10, 12, 4, 9, 7, 6, 5)
# Where none does, this many twirls leave a few shots unused, provided that each gets that many.
_FEWEST, _SHOTS_EACH = 4, 25


def check_twirls(twirls: Any, shots: int | None) -> None:
    if isinstance(twirls, str) and twirls == "auto":
        return
    check_count("twirls", twirls, 0, MAX_TWIRLS)
    if shots is not None and twirls > shots:
        raise QanomError(f"{twirls} twirls cannot share a circuit's {shots} shots. Take fewer.")


@dataclass(frozen=True)
class Twirls:
    """Every circuit runs under `count` twirls, which share its shots.

    If they are `dealt`, each setting runs under one of them, which serves a kernel that is a mean
    over many settings. With `first_only`, only twirl 0 is read: the plain circuit.
    """

    count: int = 0
    dealt: bool = False
    first_only: bool = False

    @classmethod
    def chosen(
        cls,
        given: Any,
        protocol: SampledProtocol,
        backend: Backend | None,
        is_begun: Callable[[Twirls], bool],
        in_store: Callable[[], Sequence[int]],
    ) -> Twirls:
        """`is_begun` tells whether the store knows the circuits. "auto" goes on with those.

        `in_store` gives the numbers of twirls that any of the store's circuits have.
        """
        if given != "auto":
            if given > 1 or backend is not None or is_begun(cls()):
                return cls(int(given))
            plain = (cls(n, first_only=True) for n in in_store() if n <= protocol.shots)
            return next(filter(is_begun, plain), cls())
        if not (backend is None or backend.noisy):
            return cls()
        usual = list(map(cls, _USUAL)) if protocol.slots == "xy" else []
        usual += [cls(8, dealt=True)] * isinstance(protocol, RandomizedMeasurements)
        if not (others := list(map(cls, in_store()))) and not usual:
            return cls()
        if begun := next(filter(is_begun, (*usual, cls(), *others)), None):
            check_twirls(0 if begun.dealt else begun.count, protocol.shots)
            return begun
        if not usual or backend is None or not backend.twirls_by_default:
            return cls()
        otherwise = cls(_FEWEST if protocol.shots >= _FEWEST * _SHOTS_EACH else 0)
        return next((t for t in usual if t.dealt or protocol.shots % t.count == 0), otherwise)

    @property
    def variant(self) -> Variant:
        if self.count < 2:
            return Variant()
        identity = {"twirls": self.count} | ({"dealt": True} if self.dealt else {})
        return Variant(identity, native=partial(twirling.twirl, count=self.count))

    def measuring(self, protocol: SampledProtocol) -> Any:
        """The protocol that is measured: each twirl of a setting counts as a setting of its own."""
        if self.count < 2 or self.dealt:
            return protocol
        return _TwirledProtocol(protocol, self.count, 1 if self.first_only else self.count)


@dataclass(frozen=True)
class _TwirledProtocol:
    """Each of a protocol's settings becomes `count` settings, of which the first `used` are read.

    So twirls are planned, counted, sent and stored as any other circuits are.
    """

    plain: SampledProtocol
    count: int
    used: int

    def __getattr__(self, name: str) -> Any:
        return getattr(self.plain, name)

    @property
    def n_settings(self) -> int:
        return self.plain.n_settings * self.used

    def setting_values(self, n_qubits: int, count: int, seed: int) -> np.ndarray:
        values = self.plain.setting_values(n_qubits, -(-count // self.count), seed)
        return np.repeat(values, self.count, axis=0)[:count]

    def plan(self, points: Points, left: np.ndarray, right: np.ndarray | None = None) -> Plan:
        return self.spread(self.plain.plan(points, left, right))

    def spread(self, plan: Plan) -> Plan:
        """A job takes one number of shots, so a remainder is left out."""
        settings = (self.count * plan.settings[:, None] + np.arange(self.used)).ravel()
        shots = plan.shots if isinstance(plan.shots, int) else np.repeat(plan.shots, self.used, 1)
        return replace(plan, settings=settings, shots=shots // self.count)


class Pooled:
    """Reads stored shots for a protocol, and pools those of all twirls of each circuit."""

    def __init__(self, reader: Any) -> None:
        protocol = reader.experiment.protocol
        self._reader = reader
        self._twirled = protocol if isinstance(protocol, _TwirledProtocol) else None
        self._latest: tuple[Plan, Plan] | None = None

    def spread(self, plan: Plan) -> Plan:
        """The circuits that are stored for a plan. The reader knows its latest one by identity."""
        if self._latest is None or self._latest[0] is not plan:
            self._latest = plan, self._twirled.spread(plan) if self._twirled else plan
        return self._latest[1]

    def redrawn(self, redraw: int) -> Pooled:
        twin = copy.copy(self)
        twin._reader = self._reader.redrawn(redraw)
        return twin

    @property
    def is_calibrated(self) -> bool:
        return self._reader.is_calibrated

    def settings(self, count: int) -> np.ndarray:
        step = self._twirled.count if self._twirled else 1
        return self._reader.settings(count * step)[::step]

    def read(self, plan: Plan) -> Iterator[Block]:
        for block in self._reader.read(self.spread(plan)):
            yield from twirling.pool(block, self._twirled.used) if self._twirled else [block]

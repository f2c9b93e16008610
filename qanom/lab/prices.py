"""From jobs to device time and money, and the limits on them."""

from __future__ import annotations

import math
import numbers
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from qanom.backends.charges import Charge, Estimated, Footprint, Receipt
from qanom.errors import BudgetError, QanomError


def check_amount(name: str, amount: Any) -> None:
    sound = isinstance(amount, numbers.Real) and 0 <= float(amount) < math.inf
    if amount is not None and (not sound or (name == "shot_rate" and not amount)):
        raise QanomError(f"{name} must be a positive number, not {amount!r}.")


@dataclass(frozen=True)
class Bill:
    """Some jobs' charges. They are not summed, since a minimum price applies to each job."""

    charges: Counter[Charge] = field(default_factory=Counter)

    @classmethod
    def of(cls, charges: Iterable[Charge]) -> Bill:
        return cls(Counter(charges))

    def __add__(self, other: Bill) -> Bill:
        return Bill(self.charges + other.charges)

    def __sub__(self, other: Bill) -> Bill:
        return Bill(self.charges - other.charges)

    def total(self, figure: Callable[[Charge], Any]) -> Any:
        return sum(count * figure(charge) for charge, count in self.charges.items())

    @property
    def jobs(self) -> int:
        return self.total(lambda charge: charge.jobs)

    @property
    def circuits(self) -> int:
        return self.total(lambda charge: charge.circuits)

    @property
    def shots(self) -> int:
        return self.total(lambda charge: charge.shots)

    def reported(self, figure: str) -> float | None:
        """The sum of that figure over the receipts, if any has it."""
        given = [(getattr(c.receipt, figure, None), count) for c, count in self.charges.items()]
        known = [count * value for value, count in given if value is not None]
        return round(sum(known), 6) if known else None


@dataclass(frozen=True)
class Tariff:
    """The user's prices, in any one currency, and the user's own figures for device time."""

    per_job: float = 0.0
    per_circuit: float = 0.0
    per_shot: float = 0.0
    # Of a gate on one qubit and on two, in one shot.
    per_gate: tuple[float, float] = (0.0, 0.0)
    per_second: float = 0.0
    minimum_per_job: float = 0.0
    shot_rate: float | None = None
    circuit_seconds: float = 0.0

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Tariff:
        """From settings by their public names, such as price_per_job. It checks them."""
        gate = settings.get("price_per_gate")
        gates = gate if isinstance(gate, tuple | list) and len(gate) == 2 else (gate, gate)
        for price in gates:
            check_amount("price_per_gate", price)
        given: dict[str, Any] = {"per_gate": tuple(price or 0.0 for price in gates)}
        for own in sorted(vars(cls()).keys() - given.keys()):
            name = f"price_{own}" if own.startswith("per_") else own
            check_amount(name, settings.get(name))
            given |= {own: settings[name]} if settings.get(name) else {}
        return cls(**given)

    @property
    def has_prices(self) -> bool:
        counted = (self.per_job, self.per_circuit, self.per_shot, *self.per_gate)
        return any((*counted, self.per_second, self.minimum_per_job))

    def seconds(self, charge: Charge) -> float:
        """The estimate of its device time."""
        estimated = charge.estimated or Estimated.of([(Footprint(), charge.shots)], 0)
        running = charge.shots / self.shot_rate if self.shot_rate else estimated.running_seconds
        return estimated.loading_seconds + charge.circuits * self.circuit_seconds + running

    def cost(self, bill: Bill) -> float:
        """Each job counts for its estimate, or for what its service reports if that is more."""
        # Rounded, so that a limit of just the printed cost is not missed by a last bit.
        return round(bill.total(self._cost), 6)

    def cost_at_most(self, bill: Bill) -> float:
        """An upper bound, for as long as the service has not reported on every job.

        Such a job counts for all the device time that it was allowed. If it had no time limit, it
        counts for at least the reported cost of any job that was no larger.
        """
        dearest: dict[tuple[int, int, int], float] = {}
        for charge in bill.charges:
            if _is_reported(charge):
                dearest[_size(charge)] = max(dearest.get(_size(charge), 0), self._cost(charge))

        def at_most(charge: Charge) -> float:
            if _is_reported(charge):
                return self._cost(charge)
            if charge.allowed_seconds is not None:
                return self._cost(charge, charge.allowed_seconds)
            smaller = (
                cost
                for size, cost in dearest.items()
                if all(its <= own for its, own in zip(size, _size(charge), strict=True))
            )
            return max([self._cost(charge), *smaller])

        return round(bill.total(at_most), 6)

    def _cost(self, charge: Charge, least_seconds: float = 0.0) -> float:
        receipt, gates = charge.receipt or Receipt(), charge.estimated or Estimated()
        seconds = max(self.seconds(charge), receipt.seconds or 0, least_seconds)
        if charge.cancelled and receipt.seconds is not None:
            seconds = receipt.seconds
        priced = (
            charge.jobs * self.per_job
            + charge.circuits * self.per_circuit
            + charge.shots * self.per_shot
            + gates.one_qubit_gates * self.per_gate[0]
            + gates.two_qubit_gates * self.per_gate[1]
            + seconds * self.per_second
        )
        return max(priced, charge.jobs * self.minimum_per_job, receipt.cost or 0)

    def figures(self, bill: Bill) -> dict[str, Any]:
        """A bill as every command and report gives it. None stands for what is not known."""
        timed = self.shot_rate or all(charge.estimated for charge in bill.charges)
        priced = self.has_prices and (timed or not self.per_second)
        cost, at_most = self.cost(bill), self.cost_at_most(bill)
        return {
            "device_jobs": bill.jobs,
            "device_circuits": bill.circuits,
            "device_shots": bill.shots,
            "device_seconds": round(bill.total(self.seconds), 6) if timed else None,
            "reported_seconds": bill.reported("seconds"),
            "reported_cost": bill.reported("cost"),
            "cost": cost if priced else None,
            "cost_at_most": at_most if priced and at_most > cost else None,
        }


def _is_reported(charge: Charge) -> bool:
    receipt = charge.receipt or Receipt()
    return receipt.seconds is not None or receipt.cost is not None


def _size(charge: Charge) -> tuple[int, int, int]:
    return charge.circuits, charge.shots, (charge.estimated or Estimated()).two_qubit_gates


@dataclass(frozen=True)
class Budget:
    """Limits on all that a run sends: shots as the device runs them, and their price."""

    max_shots: int | None = None
    max_cost: float | None = None
    tariff: Tariff = field(default_factory=Tariff)

    @property
    def is_set(self) -> bool:
        return self.max_shots is not None or self.max_cost is not None

    def check(self, spent: Bill, more: Bill, paid: bool) -> None:
        if not more.shots:
            return
        if paid and not self.is_set:
            raise BudgetError(
                f"This backend may cost money, and the job needs at least {more.shots:,} shots. "
                "Set a limit with --max-shots, or with --max-cost and your prices (max_shots or "
                "max_cost in Python)."
            )
        if self.max_shots is not None and (shots := spent.shots + more.shots) > self.max_shots:
            raise BudgetError(
                f"The job needs at least {more.shots:,} more shots, and {spent.shots:,} of the "
                f"{self.max_shots:,} allowed are spent. Raise --max-shots (max_shots in Python) to "
                f"{shots:,} or more."
            )
        self._room(spent, more)

    def _room(self, spent: Bill, more: Bill) -> float:
        """The money that is left after both bills. It raises if they exceed `max_cost`."""
        if self.max_cost is None:
            return math.inf
        if not self.tariff.has_prices:
            raise BudgetError(
                "--max-cost needs a price above 0: --price-per-job, --price-per-circuit, "
                "--price-per-shot, --price-per-gate, --price-per-second or --minimum-per-job."
            )
        if (cost := self.tariff.cost_at_most(spent + more)) <= self.max_cost:
            return self.max_cost - cost
        firm, before = self.tariff.cost(spent), self.tariff.cost_at_most(spent)
        held = f" Another {before - firm:,.2f} may be, by jobs whose usage is not reported."
        raise BudgetError(
            f"The job costs at least {cost - before:,.2f} more, and {firm:,.2f} of the "
            f"{self.max_cost:,.2f} allowed are spent.{held * (before - firm >= 0.005)} Raise "
            f"--max-cost (max_cost in Python) to {math.ceil(round(100 * cost, 6)) / 100:.2f} or "
            "more."
        )

    def admit(self, spent: Bill, charge: Charge, rest: Bill) -> Charge:
        """The charge, with a limit on its device time. It raises if the job does not fit.

        The money that the estimates leave over is shared between this job and the `rest` that is
        still to be sent, so that all their time limits together stay within `max_cost`.
        """
        self.check(spent, Bill.of([charge]), paid=False)
        coming = rest + Bill.of([charge])
        room, tariff = self._room(spent, coming), self.tariff
        if charge.allowed_seconds is None or self.max_cost is None or not tariff.per_second:
            return replace(charge, allowed_seconds=None)

        def least(one: Charge) -> float:
            return max(tariff.seconds(one), one.allowed_seconds or 0)

        spare = room / tariff.per_second * least(charge) / coming.total(least)
        # A job that the service loses counts for all of its allowance. So beyond twice the
        # estimate, half of what is spare is kept for sending it again.
        allowed = least(charge) + min(spare, (spare + least(charge)) / 2)
        return replace(charge, allowed_seconds=math.floor(round(allowed, 6)))

"""What one job takes of a device: as qanom expects it, and as the service reports it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

# The paper's 5 kHz, for a device that states no delay between shots.
USUAL_SHOT_SECONDS = 1 / 5000


@dataclass(frozen=True)
class Footprint:
    """One shot of a circuit, on all lanes. Its time includes the delay before the next."""

    one_qubit_gates: int = 0
    two_qubit_gates: int = 0
    seconds: float = USUAL_SHOT_SECONDS

    @classmethod
    def of(cls, widths: Iterable[int], seconds: float = USUAL_SHOT_SECONDS) -> Footprint:
        """From the number of qubits of each gate. A wider gate counts as one on two."""
        listed = list(widths)
        return cls(listed.count(1), sum(width > 1 for width in listed), seconds)


@dataclass(frozen=True)
class Estimated:
    """A job's gates and device time, over all its shots, from the device's own figures."""

    one_qubit_gates: int = 0
    two_qubit_gates: int = 0
    loading_seconds: float = 0.0
    running_seconds: float = 0.0

    @classmethod
    def of(cls, parts: Sequence[tuple[Footprint, int]], loading_seconds: float) -> Estimated:
        """Each part is a circuit with the shots that are taken of it."""
        return cls(
            sum(footprint.one_qubit_gates * shots for footprint, shots in parts),
            sum(footprint.two_qubit_gates * shots for footprint, shots in parts),
            loading_seconds,
            sum(footprint.seconds * shots for footprint, shots in parts),
        )

    @property
    def seconds(self) -> float:
        return self.loading_seconds + self.running_seconds


@dataclass(frozen=True)
class Receipt:
    """What a service says of a job that has ended. None stands for what it does not say.

    Args:
        seconds: The device time that it bills.
        cost: The amount that it bills, in its own currency.
        circuits_run: How many of the circuits may have run, if it is certain that the rest did not.

    Example:
        >>> Receipt(seconds=3.0)
        Receipt(seconds=3.0, cost=None, circuits_run=None)
    """

    seconds: float | None = None
    cost: float | None = None
    circuits_run: int | None = None


@dataclass(frozen=True)
class Charge:
    """One job as the ledger counts it. Circuits that run side by side count as one.

    `jobs` are the service's: one of qanom's is several where it does not fit in one request.
    """

    jobs: int
    circuits: int
    shots: int
    # None for a job from before estimates were stored.
    estimated: Estimated | None = None
    # The device time after which the service ends the job, where it takes such a limit.
    allowed_seconds: float | None = None
    receipt: Receipt | None = None
    cancelled: bool = False

    def times(self, factor: float) -> Charge:
        """With that many times the shots."""
        estimated = self.estimated and Estimated(
            round(factor * self.estimated.one_qubit_gates),
            round(factor * self.estimated.two_qubit_gates),
            self.estimated.loading_seconds,
            factor * self.estimated.running_seconds,
        )
        return replace(self, shots=round(factor * self.shots), estimated=estimated)

    def as_run(self) -> Charge:
        """The charge without the circuits that certainly did not run."""
        run = None if self.receipt is None else self.receipt.circuits_run
        if run is None or run >= self.circuits:
            return self
        if not run:
            return Charge(0, 0, 0, Estimated())
        # Some circuits have more gates than others, so those stay as they were estimated.
        shots = run * self.shots // self.circuits
        return replace(self, jobs=min(self.jobs, run), circuits=run, shots=shots)

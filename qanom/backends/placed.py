"""What the backends that compile for a device have in common."""

from __future__ import annotations

import sys
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, wraps
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from qanom import __version__
from qanom.backends.base import Backend
from qanom.backends.charges import Footprint
from qanom.core.identity import digest
from qanom.core.limits import check_count
from qanom.devices import compilation
from qanom.devices.calibration.snapshot import Snapshot, qubit_name
from qanom.errors import QanomError
from qanom.records import Form, Template

if TYPE_CHECKING:
    import cirq

T = TypeVar("T")

MAX_LANES = 1000
PLACEMENT_OPTIONS = ("exclude_qubits", "pin_qubits", "lanes", "snapshot")


def once_a_template(method: Callable[..., T]) -> Callable[..., T]:
    """Cache a backend's method whose first argument is a template, or the program of one."""

    @wraps(method)
    def cached(self: PlacedBackend, template: Template | compilation.Program, *others: Any) -> T:
        if (key := (method, template.key, *others)) not in self._cache:
            self._cache[key] = method(self, template, *others)
        return self._cache[key]

    return cached


class PlacedBackend(Backend):
    """Compiles each template once, for the qubits that its device's calibration favours.

    Args:
        exclude_qubits: Qubits never to use, or their names: "4_5" for GridQubit(4, 5).
        pin_qubits: Qubits to use. If there are more than needed, the best of them are taken.
        lanes: How many circuits run side by side, on disjoint qubits. "auto" fills the chip with
            those lanes whose predicted fidelity is at least half the best one's.
        snapshot: A snapshot, or its file, to place from instead of the published calibration.
    """

    name: str
    noisy = True
    calibrates = True
    # Its service compiles circuits again, and drops gates that undo each other.
    optimises = False
    # The modules that its jobs go through.
    packages: tuple[str, ...] = ()

    def __init__(
        self,
        *,
        exclude_qubits: Sequence[str | cirq.Qid] = (),
        pin_qubits: Sequence[str | cirq.Qid] = (),
        lanes: int | Literal["auto"] = 1,
        snapshot: Snapshot | str | Path | None = None,
    ) -> None:
        if lanes != "auto":
            check_count("lanes", lanes, 1, MAX_LANES)
        self.exclude_qubits, self.pin_qubits = _names(exclude_qubits), _names(pin_qubits)
        self.lanes: int | Literal["auto"] = lanes if lanes == "auto" else int(lanes)
        self.given_snapshot = (
            Snapshot.read(snapshot) if isinstance(snapshot, str | Path) else snapshot
        )

    @classmethod
    def _option_names(cls) -> set[str]:
        """A constructor's `**placement` stands for the four options above."""
        names = super()._option_names()
        return names | set(PLACEMENT_OPTIONS) if "placement" in names else names

    @abstractmethod
    def _load_target(self) -> compilation.Target:
        """The device with its published calibration. It is asked for once."""

    @cached_property
    def target(self) -> compilation.Target:
        target = self._load_target()
        if target.snapshot is None and self._chooses_qubits:
            raise QanomError(
                "Qubits can be excluded, pinned or shared into lanes only on a device that lists "
                "its qubits."
            )
        given, published = self.given_snapshot, target.snapshot
        if given is None or published is None:
            return target
        if _working_graph(given, target.faulty) != _working_graph(published, target.faulty):
            raise QanomError(
                f"The snapshot of {given.device} does not have the qubits and "
                f"couplers of {published.device}. Make a new one with `qanom calibrate`."
            )
        return replace(target, snapshot=given)

    def program(
        self, template: Template, on: Sequence[cirq.Qid] | None = None
    ) -> compilation.Program:
        """The compiled template. `on` fixes its qubits, for this and every later call."""
        if template.key not in self._cache:
            lanes = None if on is None else [on]
            if template.placed_as is not None:
                measuring = self.program(template.placed_as)
                lanes = [measuring.measured_qubits(lane) for lane in range(len(measuring.lanes))]
            self._cache[template.key] = compilation.compile_template(
                template,
                self.target,
                exclude=self.exclude_qubits,
                pin=self.pin_qubits,
                lanes=self.lanes,
                on=lanes,
            )
        return self._cache[template.key]

    def couplers(self, n_qubits: int) -> list[list[int]] | None:
        if self.target.snapshot is None:
            return None
        return compilation.couplers_of_patch(
            self.target, self.exclude_qubits, self.pin_qubits, n_qubits
        )

    def check(self, template: Template, shots: int, form: Form) -> None:
        self.program(template)

    @property
    def twirls_by_default(self) -> bool:
        return self.noisy and self.calibrates and not self.paid

    def check_variants(self, template: Template) -> None:
        if template.keeps_gates and self.optimises:
            raise QanomError(
                f"The service of {self.identity()['name']} compiles circuits again, which would "
                "erase folds and echoes. Leave out --noise-factors and --decoupling."
            )

    def n_lanes(self, template: Template) -> int:
        return len(self.program(template).lanes) if self.lanes == "auto" else self.lanes

    def placement(self, template: Template) -> dict[str, Any]:
        return self.program(template).details()

    def most_rows(self, template: Template, shots: int) -> int:
        """The most circuits that the device takes in one job."""
        return sys.maxsize

    def max_circuits(self, template: Template, shots: int, form: Form) -> int:
        in_memory = super().max_circuits(template, shots, form) // self.n_lanes(template)
        return max(1, min(self.most_rows(template, shots), in_memory))

    def snapshot(self) -> dict[str, Any] | None:
        return None if self.target.snapshot is None else self.target.snapshot.to_json()

    def forecast(self, template: Template) -> dict[str, Any]:
        return self.program(template).forecast()

    @once_a_template
    def footprint(self, template: Template) -> Footprint:
        program = self.program(template)
        gates = list(program.gates.all_operations()) * len(program.lanes)
        if program.finishing:
            *gates, _ = program.example().all_operations()
        return Footprint.of(len(gate.qubits) for gate in gates)

    @once_a_template
    def compiled(self, template: Template) -> dict[str, Any] | None:
        return self._as_sent(self.program(template)).to_json()

    def _as_sent(self, program: compilation.Program) -> compilation.SentCircuit:
        return compilation.SentCircuit.of_cirq(program)

    def versions(self) -> dict[str, str]:
        return dict(_versions(self.packages))

    @property
    def _chooses_qubits(self) -> bool:
        """Whether an option needs a chip. `lanes="auto"` does not: without one it is one lane."""
        return self._placement_identity() not in ({}, {"lanes": "auto"})

    def _placement_identity(self) -> dict[str, Any]:
        """The placement options that were set. The device's own calibration is left out."""
        options = {
            "exclude_qubits": list(self.exclude_qubits),
            "pin_qubits": list(self.pin_qubits),
            "lanes": self.lanes != 1 and self.lanes,
            "snapshot": self.given_snapshot and digest(self.given_snapshot.to_json()),
        }
        return {name: value for name, value in options.items() if value}

    @cached_property
    def _cache(self) -> dict[Any, Any]:
        """Each template's program, and the results of the methods marked `once_a_template`."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out what was compiled, loaded or connected: every cached property."""
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }


def checked_job_size(max_circuits: int | None) -> int | None:
    if max_circuits is not None:
        check_count("max_circuits", max_circuits, 1, 10**9)
    return max_circuits


def _names(qubits: Sequence[str | cirq.Qid]) -> tuple[str, ...]:
    listed = qubits.split(",") if isinstance(qubits, str) else qubits
    return tuple(sorted({qubit_name(qubit).strip() for qubit in listed}))


def _working_graph(
    snapshot: Snapshot, faulty: frozenset[str]
) -> tuple[set[str], set[frozenset[str]]]:
    couplers = {frozenset(coupler.qubits) for coupler in snapshot.couplers}
    return set(snapshot.qubits) - faulty, {pair for pair in couplers if not pair & faulty}


@cache
def _versions(modules: tuple[str, ...]) -> dict[str, str]:
    """The versions of qanom, of Cirq and of the packages that those modules come from."""
    homes = metadata.packages_distributions() if modules else {}
    names = {name for module in modules for name in homes.get(module.partition(".")[0], ())}
    return {"qanom": __version__} | {n: metadata.version(n) for n in sorted({"cirq-core", *names})}

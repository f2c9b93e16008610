"""What the backends that compile for a device have in common."""

from __future__ import annotations

import inspect
import sys
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from qanom import __version__
from qanom.backends.base import Backend
from qanom.backends.charges import Footprint
from qanom.calibration.snapshot import Snapshot, qubit_name
from qanom.errors import QanomError
from qanom.identity import digest
from qanom.limits import check_count
from qanom.records import Form, Template

if TYPE_CHECKING:
    import cirq

    from qanom.compilation import Program, Target
    from qanom.compilation.sent import SentCircuit

MAX_LANES = 1000
PLACEMENT_OPTIONS = ("exclude_qubits", "pin_qubits", "lanes", "snapshot")


def check_options(name: str, options: Mapping[str, Any], build: Callable[..., Any]) -> None:
    """Refuse the options that `build` does not take. Its `**placement` takes the usual four."""
    taken = set(inspect.signature(build).parameters)
    taken |= set(PLACEMENT_OPTIONS if "placement" in taken else ())
    if unknown := sorted(set(options) - taken):
        raise QanomError(f"The backend {name} does not take {', '.join(unknown)}.")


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
    def create(cls, argument: str, **options: Any) -> Backend:
        if argument:
            raise QanomError(f"The backend {cls.name} takes nothing after its name.")
        check_options(cls.name, options, cls)
        return cls(**options)

    @abstractmethod
    def _load_target(self) -> Target:
        """The device with its published calibration. It is asked for once."""

    @cached_property
    def target(self) -> Target:
        target = self._load_target()
        if target.snapshot is None and self._chooses_qubits:
            raise QanomError(
                "Qubits can be excluded, pinned or shared into lanes only on a device that lists "
                "its qubits."
            )
        if self.given_snapshot is None or target.snapshot is None:
            return target
        if _layout(self.given_snapshot, target.faulty) != _layout(target.snapshot, target.faulty):
            raise QanomError(
                f"The snapshot of {self.given_snapshot.device} does not have the qubits and "
                f"couplers of {target.snapshot.device}. Make a new one with `qanom calibrate`."
            )
        return replace(target, snapshot=self.given_snapshot)

    def program(self, template: Template, on: Sequence[cirq.Qid] | None = None) -> Program:
        """The compiled template. `on` fixes its qubits, for this and every later call."""
        from qanom.compilation import compile_template

        if template.key not in self._programs:
            lanes = None if on is None else [on]
            if template.placed_as is not None:
                measuring = self.program(template.placed_as)
                lanes = [measuring.measured_qubits(lane) for lane in range(len(measuring.lanes))]
            self._programs[template.key] = compile_template(
                template,
                self.target,
                exclude=self.exclude_qubits,
                pin=self.pin_qubits,
                lanes=self.lanes,
                on=lanes,
            )
        return self._programs[template.key]

    def couplers(self, n_qubits: int) -> list[list[int]] | None:
        from qanom.compilation.compiler import couplers_of_patch

        if self.target.snapshot is None:
            return None
        return couplers_of_patch(self.target, self.exclude_qubits, self.pin_qubits, n_qubits)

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

    def footprint(self, template: Template) -> Footprint:
        if template.key not in self._footprints:
            self._footprints[template.key] = self._footprint(self.program(template))
        return self._footprints[template.key]

    def _footprint(self, program: Program) -> Footprint:
        gates = list(program.gates.all_operations()) * len(program.lanes)
        if program.finishing:
            *gates, _ = program.example().all_operations()
        return Footprint.of(len(gate.qubits) for gate in gates)

    def compiled(self, template: Template) -> dict[str, Any] | None:
        if template.key not in self._compiled:
            self._compiled[template.key] = self._as_sent(self.program(template)).to_json()
        return self._compiled[template.key]

    def _as_sent(self, program: Program) -> SentCircuit:
        from qanom.compilation.sent import SentCircuit

        return SentCircuit.of_cirq(program)

    def versions(self) -> dict[str, str]:
        return dict(_versions(self.packages))

    @property
    def _chooses_qubits(self) -> bool:
        """Without a device, "auto" is one lane."""
        return self._placement_identity() not in ({}, {"lanes": "auto"})

    def _placement_identity(self) -> dict[str, Any]:
        """The options that were set. A calibration that drifts by itself is not one of them."""
        options = {
            "exclude_qubits": list(self.exclude_qubits),
            "pin_qubits": list(self.pin_qubits),
            "lanes": self.lanes != 1 and self.lanes,
            "snapshot": self.given_snapshot and digest(self.given_snapshot.to_json()),
        }
        return {name: value for name, value in options.items() if value}

    @cached_property
    def _programs(self) -> dict[str, Program]:
        return {}

    @cached_property
    def _footprints(self) -> dict[str, Footprint]:
        return {}

    @cached_property
    def _compiled(self) -> dict[str, dict[str, Any]]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out what was compiled, loaded or connected: every cached property."""
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }


def _names(qubits: Sequence[str | cirq.Qid]) -> tuple[str, ...]:
    listed = qubits.split(",") if isinstance(qubits, str) else qubits
    return tuple(sorted({qubit_name(qubit).strip() for qubit in listed}))


def _layout(snapshot: Snapshot, faulty: frozenset[str]) -> tuple[set[str], set[frozenset[str]]]:
    couplers = {frozenset(coupler.qubits) for coupler in snapshot.couplers}
    return set(snapshot.qubits) - faulty, {pair for pair in couplers if not pair & faulty}


@cache
def _versions(modules: tuple[str, ...]) -> dict[str, str]:
    """Of the installed packages that those modules come from, and of what compiles for them."""
    homes = metadata.packages_distributions() if modules else {}
    names = {name for module in modules for name in homes.get(module.partition(".")[0], ())}
    return {"qanom": __version__} | {n: metadata.version(n) for n in sorted({"cirq-core", *names})}

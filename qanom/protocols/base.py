"""What every protocol provides: it describes circuits and reads shots, and measures nothing."""

from __future__ import annotations

import copy
import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from qanom.core.identity import digest
from qanom.core.limits import MAX_SHOTS_PER_CIRCUIT, check_count
from qanom.devices.calibration.readout import invert_confusion
from qanom.errors import QanomError
from qanom.feature_maps import FeatureMap
from qanom.records import (
    MEASUREMENT_KEY,
    Block,
    Estimate,
    FidelityLaw,
    Plan,
    Points,
    Shots,
    Template,
)

if TYPE_CHECKING:
    import cirq


class ShotSource(typing.Protocol):
    """What has been measured. It can only be read."""

    def read(self, plan: Plan) -> Iterator[Block]:
        """The shots of a request's plan, or of some of its settings."""

    def settings(self, count: int) -> np.ndarray:
        """Symbol values of the first settings: the stored ones, where there are any."""


@dataclass(frozen=True)
class Request:
    """A block of the kernel: `rows` and `columns` index `points`, each without repeats."""

    protocol: Protocol
    measurements: ShotSource
    points: Points
    rows: np.ndarray
    columns: np.ndarray
    mitigations: frozenset[str]
    n_qubits: int
    # Whether states may be impure, so that a point is measured against itself.
    noisy: bool
    seed: int = 0
    # Noiseless fidelities of the rows with the columns, by simulation.
    fidelities: Callable[[], np.ndarray] | None = None
    # Likewise each point's ⟨X⟩, ⟨Y⟩ and ⟨Z⟩: (point, qubit, 3).
    bloch_vectors: Callable[[], np.ndarray] | None = None
    # Whether it is only read again for an error bar. Estimators then neither warn nor refuse.
    is_redrawn: bool = False

    def redrawn(self, measurements: ShotSource) -> Request:
        """The same shots under other calibrations. A copy keeps the plan that was looked up."""
        twin = copy.copy(self)
        vars(twin).update(measurements=measurements, is_redrawn=True)
        return twin

    def read_by(self, protocol: Protocol) -> Request:
        """The same shots, read by a copy of the protocol that has other parameters."""
        twin = copy.copy(self)
        vars(twin).update(protocol=protocol)
        return twin

    @cached_property
    def plan(self) -> Plan:
        """The circuits that the block needs."""
        assert isinstance(self.protocol, SampledProtocol)
        if self.protocol.slots == "xy":
            return self.protocol.plan(self.points, *self.pairs[:2])
        return self.protocol.plan(self.points, np.arange(len(self.points)))

    @property
    def blocks(self) -> Iterator[Block]:
        """The shots of those circuits."""
        return self.measurements.read(self.plan)

    def readout_correction(
        self, block: Block, qubits: list[int] | None = None
    ) -> np.ndarray | None:
        """The block's inverse confusion matrices (qubit, true, read), if readout is corrected."""
        if block.confusion is None or "readout" not in self.mitigations:
            return None
        return invert_confusion(block.confusion, qubits)

    @cached_property
    def same(self) -> tuple[np.ndarray, np.ndarray]:
        """The entries whose row and column are one point."""
        return np.intersect1d(self.rows, self.columns, True, return_indices=True)[1:]

    @cached_property
    def pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The distinct pairs of points that the block needs, and where each of them is used.

        The arrays are each pair's left point, its right point, the pair of each (row, column), and
        the pair of each point with itself.

        A pair is always measured with its lower key on the left, and pairs with the same left
        point stand together, since a simulator shares its state. On an ideal backend a point is
        not measured against itself: the index one past the pairs stands for that.
        """
        n, rows, columns = len(self.points), self.rows, self.columns
        in_rows, in_columns = np.zeros((2, n), bool)
        in_rows[rows] = in_columns[columns] = True
        # Of two points that stand on both sides, the entry with the lower one as its row is taken.
        by_row = rows[:, None] < columns
        by_column = (columns[:, None] < rows) & ~np.outer(in_rows[columns], in_columns[rows])
        (i, j), (k, m) = by_row.nonzero(), by_column.nonzero()
        count, diagonal = len(i) + len(k), np.arange(n if self.noisy else 0)
        of_point = count + np.arange(n) * self.noisy
        of_entry = np.empty(by_row.shape, np.intp)
        of_entry[i, j], of_entry[m, k] = np.arange(len(i)), np.arange(len(i), count)
        same_row, same_column = self.same
        for place, (row, column) in enumerate(zip(same_row, same_column, strict=True)):
            of_entry[row, same_column[:place]] = of_entry[same_row[:place], column]
        of_entry[same_row, same_column] = of_point[rows[same_row]]
        left = np.concatenate([rows[i], columns[k], diagonal])
        return left, np.concatenate([columns[j], rows[m], diagonal]), of_entry, of_point


@dataclass(frozen=True)
class Pilot:
    """A few rows that are simulated before a run, and the device that will measure them."""

    n_qubits: int
    # The chance that the device runs one of the protocol's circuits without an error.
    circuit_fidelity: float
    # The noiseless fidelities between the rows: (row, row).
    fidelities: Callable[[], np.ndarray]
    # Each row's noiseless ⟨X⟩, ⟨Y⟩ and ⟨Z⟩: (row, qubit, 3).
    bloch_vectors: Callable[[], np.ndarray]


class Protocol(BaseEstimator, ABC):
    """A way to estimate a kernel. A subclass that sets `name` can be chosen by that name."""

    name: ClassVar[str]
    # Raised whenever the template changes, since it is part of every circuit's identity.
    version: ClassVar[int] = 1
    # The mitigations that it offers. Each acts only as far as the backend's noise calls for it.
    mitigations: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def estimate(self, request: Request) -> Estimate:
        """Estimate a block of the kernel."""

    def check(self) -> None:
        """Refuse settings that make no sense."""

    def resolution(self) -> float:
        """The least kernel value that still tells how far apart two rows are."""
        # A Gaussian of measured vectors keeps its digits however small it is.
        return 1e-300 if self.has_coordinates else 1e-3

    def default_mitigations(self) -> tuple[str, ...]:
        return self.mitigations

    def n_explicit_features(self, n_qubits: int) -> int | None:
        """The length of the vectors whose inner product is the kernel, if there are any."""
        return None

    def features(self, request: Request) -> Estimate:
        """The vectors that `n_explicit_features` counts, one for each point."""
        raise NotImplementedError

    @property
    def has_coordinates(self) -> bool:
        """Whether the kernel is a Gaussian of the distance between measured vectors."""
        return False

    def coordinates(self, request: Request) -> tuple[np.ndarray, np.ndarray]:
        """The measured vectors, one for each point, and the variance of each entry."""
        raise NotImplementedError

    def identity(self) -> dict[str, Any]:
        """All that fixes the circuits, as JSON. More shots or settings keep the identity."""
        return {"name": self.name, "version": self.version}


class SampledProtocol(Protocol):
    """A protocol that takes shots: one symbolic template, swept over points and settings."""

    shots: int
    # The points in a circuit: "x" for one, "xy" for a pair.
    slots: ClassVar[str] = "x"

    @property
    def takes_shots(self) -> bool:
        return self.shots is not None

    @abstractmethod
    def _layout(
        self, feature_map: FeatureMap, n_features: int
    ) -> tuple[cirq.Circuit, list[cirq.LineQubit]]:
        """The template's gates, and the qubits to measure."""

    @property
    def n_settings(self) -> int:
        """The number of circuits for each point, or for each pair of points."""
        return 1

    def setting_numbers(self) -> np.ndarray:
        """Which rows of `setting_values` those circuits take, in rising order."""
        return np.arange(self.n_settings)

    def plan(self, points: Points, left: np.ndarray, right: np.ndarray | None = None) -> Plan:
        """The circuits of some points, or pairs of points."""
        return Plan(points, left, right, self.setting_numbers(), int(self.shots))

    def n_circuit_qubits(self, n_qubits: int) -> int:
        """Qubits in the template, for a feature map on `n_qubits`."""
        return n_qubits

    def n_measured(self, n_qubits: int) -> int:
        """Bits in an outcome."""
        return n_qubits

    def check(self) -> None:
        check_count("shots", self.shots, 1, MAX_SHOTS_PER_CIRCUIT)

    def setting_values(self, n_qubits: int, count: int, seed: int) -> np.ndarray:
        """Values of the "u" symbols for the first `count` settings."""
        return np.empty((count, 0))

    def _n_setting_symbols(self, n_qubits: int) -> int:
        return self.setting_values(n_qubits, 1, 0).shape[1]

    def describe_settings(self, values: np.ndarray) -> dict[str, tuple[tuple[str, ...], Any]]:
        """Arrays, with their dimensions, that explain the settings to a reader of the store."""
        return {}

    def is_settled(self, n_qubits: int, noisy: bool) -> bool:
        """False if some of its parameters are to be chosen from the shots."""
        return True

    def choices(self, request: Request) -> dict[str, Any]:
        """The parameters that it chooses from the shots, as JSON. A run keeps them."""
        return {}

    def reads_outcomes(self, n_qubits: int, noisy: bool) -> bool:
        """Whether, with its present parameters, it needs whole outcomes and not only `tallied`."""
        return False

    def forecast(self, pilot: Pilot) -> tuple[np.ndarray, np.ndarray] | None:
        """What it would measure for each pair of the pilot's rows, and the variance from shots.

        Both are arrays (row, row). The quantity may be the kernel or any monotonic function of it:
        `qanom plan` only compares how much it differs between pairs with its shot noise. A
        protocol that returns None has no such forecast.
        """
        return None

    def tally_width(self, n_qubits: int) -> int | None:
        """How many sums `tallied` gives, or None if the estimator needs whole outcomes."""
        return None

    def tallied(self, shots: Shots, n_qubits: int) -> np.ndarray:
        """Sums (item, setting, tally_width) over shots, which are all that the estimator needs."""
        raise NotImplementedError

    def _fidelity_law(self, feature_map: FeatureMap, n_features: int) -> FidelityLaw | None:
        return None

    def template(self, feature_map: FeatureMap, n_features: int) -> Template:
        n_qubits = feature_map.n_qubits(n_features)
        own = type(self).__module__.startswith("qanom.protocols.")
        n_symbols = dict.fromkeys(self.slots, feature_map.n_parameters(n_features))
        return Template(
            key=digest([self.identity(), feature_map.preparation_key(n_features)]),
            source=partial(self._measured_circuit, feature_map, n_features),
            n_qubits=self.n_circuit_qubits(n_qubits),
            n_measured=self.n_measured(n_qubits),
            n_symbols=n_symbols | {"u": self._n_setting_symbols(n_qubits)},
            law=self._fidelity_law(feature_map, n_features),
            stock=own and feature_map.preparation(n_features).stock,
        )

    def _measured_circuit(self, feature_map: FeatureMap, n_features: int) -> cirq.Circuit:
        import cirq

        gates, measured = self._layout(feature_map, n_features)
        return gates + cirq.Circuit(cirq.measure(*measured, key=MEASUREMENT_KEY))

    def circuit(
        self, feature_map: FeatureMap, x: Any, y: Any = None, setting: int = 0, seed: int = 0
    ) -> cirq.Circuit:
        """The circuit of one row, or one pair of rows, with numbers in place of its symbols."""
        import cirq

        rows = [row for row in (x, y) if row is not None]
        if len(rows) != len(self.slots):
            wanted = "one row" if len(self.slots) == 1 else "two rows"
            raise QanomError(f"A circuit of the {self.name} protocol takes {wanted}.")
        self.check()
        check_count("setting", setting, 0, self.n_settings - 1)
        setting = int(self.setting_numbers()[setting])
        angles = feature_map.angles(np.array(rows, dtype=float))
        template = self.template(feature_map, angles.shape[1])
        settings = self.setting_values(feature_map.n_qubits(angles.shape[1]), setting + 1, seed)
        values = [*feature_map.parameters(angles).ravel(), *settings[setting]]
        return cirq.resolve_parameters(
            template.circuit, dict(zip(template.symbols, map(float, values), strict=True))
        )

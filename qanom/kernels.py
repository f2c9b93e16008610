"""The quantum kernel."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from itertools import accumulate, pairwise, starmap
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
from sklearn.base import clone

from qanom.core.declaring import with_parameters
from qanom.core.limits import MAX_QUBITS, check_choice, check_count, check_memory
from qanom.core.plugins import lookup
from qanom.devices.calibration.redraws import N_REDRAWS, with_calibration_error
from qanom.devices.simulation.ideal import IdealSimulator
from qanom.errors import QanomError
from qanom.feature_maps import FeatureMap
from qanom.feature_maps.resolve import as_feature_map
from qanom.lab.experiment import Experiment
from qanom.lab.measuring import UsesLab
from qanom.lab.needs import Needs
from qanom.lab.reader import look_up
from qanom.lab.samples import Repeated, Samples
from qanom.mitigation import Mitigation
from qanom.mitigation.base import combine_variants
from qanom.mitigation.drift import Correction
from qanom.mitigation.twirl_plan import Pooled
from qanom.protocols import Protocol, RandomizedMeasurements, SampledProtocol
from qanom.protocols.base import Request
from qanom.protocols.projected import gaussian_estimate
from qanom.records import Estimate
from qanom.tables import aligned

if TYPE_CHECKING:
    import xarray

    from qanom.store import Store

# Working memory for each entry of a block, with its pair's plan and sums.
BYTES_PER_ENTRY = 120
_LARGEST_ANGLE = 1e9


@with_parameters
class QuantumKernel(UsesLab):
    """Estimates overlaps between encoded rows, measuring only the circuits that are not stored.

    Args:
        feature_map: A `FeatureMap` or a parameterised Cirq circuit. By default `IQPFeatureMap()`.
        protocol: A `Protocol` or its name. By default `RandomizedMeasurements()`.
        backend: A name such as "statevector", "qsim" or "willow_pink", a `Backend`, or any
            `cirq.Sampler`. With None nothing is measured, and missing shots are an error.
        store: The run folder. With None nothing is written, and counts stay in memory.
        keep: "bitstrings" stores every shot, and "counts" only what the estimator needs.
        random_state: The integer seed of the settings and of simulated shots.
        twirls: The Pauli twirls that share each circuit's shots, or 0 for none. On a device,
            "auto" twirls all protocols but the projected one, unless the store has them untwirled.
        drift: What a detector does when a device has drifted so far since training that its
            p-values fail: "refuse" or "warn". With "ignore" no reference rows are measured.

    Example:
        >>> kernel = QuantumKernel(protocol="inversion")
        >>> kernel.needs([([[0.0], [0.5], [1.0]], None)]).cost
        Cost(circuits=3, shots=3000)
        >>> kernel([[0.0], [0.0]])
        array([[1., 1.],
               [1., 1.]])
    """

    feature_map: Any = None
    protocol: Protocol | str | None = None
    backend: Any = "statevector"
    store: str | os.PathLike[str] | Store | None = None
    mitigation: str | Sequence[str | Mitigation] = "auto"
    max_shots: int | None = None
    keep: str = "bitstrings"
    batch_size: int | None = None
    random_state: int = 0
    _: KW_ONLY
    twirls: int | Literal["auto"] = "auto"
    drift: str = "refuse"

    # What a detector has learned of drift, for the call at hand.
    _corrections: Sequence[Correction] = field(default=(), init=False)

    def __call__(self, X: Any, Y: Any = None) -> Any:
        """The kernel matrix. Two single rows give a number, as `pairwise_kernels` expects."""
        if Y is not None and np.ndim(X) == np.ndim(Y) == 1:
            return float(self.block([X], [aligned(Y, X)]).value[0, 0])
        return self.block(X, Y).value

    def estimate(self, X: Any, Y: Any = None) -> xarray.Dataset:
        """`value` and `stderr`, and where the protocol measures them the purities of X's rows."""
        return as_dataset(self.block(X, Y))

    def block(self, X: Any, Y: Any = None) -> Estimate:
        """The one route to a kernel value: plan, measure what is missing, read."""
        rows, columns = self._sides(X, Y)
        entries = len(rows.of_row) * len(columns.of_row)
        check_memory(
            BYTES_PER_ENTRY * entries,
            f"A kernel of {entries:,} entries",
            "Take fewer rows at once.",
        )
        # Errors are computed when they are asked for, and the settings may have changed by then.
        estimate = _with_all_errors(copy.copy(self)._entries, self._requests(rows, columns))
        return _expanded(estimate, lambda block: columns.expand(rows.expand(block), 1), rows)

    def features(self, X: Any) -> Estimate:
        """Vectors whose inner products are the kernel, where the protocol has them."""
        rows, _ = self._sides(X, None, in_key_order=True)
        protocol = self.resolved_protocol()
        if protocol.n_explicit_features(rows.samples.n_qubits) is None:
            raise QanomError(f"This {protocol.name} kernel has no explicit features.")
        requests, as_now = self._requests(rows, rows, "features"), copy.copy(self)
        estimate = _with_all_errors(
            lambda each: as_now._mitigated(list(map(protocol.features, each))), requests
        )
        return _expanded(estimate, rows.expand, rows)

    def coordinates(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The measured vectors of a projected kernel, one a row, and their shots' variances."""
        rows, _ = self._sides(X, None, in_key_order=True)
        value, variance = self._coordinates(self._requests(rows, rows))
        return rows.expand(value), rows.expand(variance)

    def calibration_shifts(self, X: Any) -> Iterator[np.ndarray]:
        """Errors that the calibration may have left in those vectors. Rows share them.

        The sum of their squares is its variance, also for any linear function of the vectors.
        """
        rows, _ = self._sides(X, None, in_key_order=True)
        if _is_calibrated(requests := self._requests(rows, rows)):
            value, _ = self._coordinates(requests)
            for redraw in range(N_REDRAWS):
                moved, _ = self._coordinates(_redrawn(requests, redraw))
                yield rows.expand(moved - value) / np.sqrt(N_REDRAWS)

    def requests(self, X: Any) -> tuple[list[Request], np.ndarray]:
        """For an estimator of your own: each variant's shots of X, and each row's point there."""
        rows, _ = self._sides(X, None, in_key_order=True)
        return self._requests(rows, rows, None), rows.of_row

    def needs(self, blocks: Iterable[tuple[Any, Any]]) -> Needs:
        """The circuits behind `block(X, Y)` for every (X, Y) in `blocks`. It measures nothing."""
        blocks = list(blocks)
        # One table may stand in many blocks.
        tables = {id(table): table for block in blocks for table in block if table is not None}
        if not tables:
            return Needs()
        of = dict(zip(tables, self._samples(list(tables.values())), strict=True))
        sides = [(of[id(X)], of[id(X if Y is None else Y)]) for X, Y in blocks]
        return self.lab.needs(self.resolved_protocol(), sides)

    def check_reading(self, n_features: int, reading: str = "estimate") -> None:
        """Have that method of the protocol refuse its settings now, and not once shots are paid."""
        if protocol := self._sampled_protocol():
            self.lab.check_reading(protocol, self.feature_map_for(n_features), n_features, reading)

    def shot_times(self, blocks: Iterable[tuple[Any, Any]]) -> list[str]:
        """When a device's stored shots of those blocks were taken, in UTC, from the oldest on."""
        found = (look_up(need.experiment, need.plan()) for need in self.needs(blocks))
        used = [s.match.header.description for f in found for s in f.shares if s.taken.any()]
        return sorted({facts["time"] for facts in used if not facts.get("seeded")})

    def resolved_feature_map(self) -> FeatureMap:
        return as_feature_map(self.feature_map)

    def resolved_protocol(self) -> Protocol:
        if isinstance(self.protocol, str):
            return lookup(Protocol, self.protocol)()
        if not isinstance(self.protocol, Protocol | None):
            raise QanomError("protocol must be a name or an instance, such as InversionTest().")
        return self.protocol or RandomizedMeasurements()

    def check(self) -> None:
        """Refuse settings that make no sense, before anything runs."""
        self.resolved_feature_map().check()
        check_choice("drift", self.drift, ("refuse", "warn", "ignore"))
        self.lab.check(self.resolved_protocol())

    def experiments(self, n_features: int) -> list[Experiment]:
        """What rows of that width are measured as: one for each variant of the circuit."""
        protocol = self.resolved_protocol()
        assert isinstance(protocol, SampledProtocol)
        return self.lab.experiments(protocol, self.feature_map_for(n_features), n_features)

    def feature_map_for(self, n_features: int) -> FeatureMap:
        """With the device's couplers, if it follows those."""
        feature_map = self.resolved_feature_map()
        if getattr(feature_map, "lacks_couplers", False):
            return clone(feature_map).set_params(couplers=self.lab.couplers(n_features))
        return feature_map

    def _sampled_protocol(self) -> SampledProtocol | None:
        protocol = self.resolved_protocol()
        return protocol if isinstance(protocol, SampledProtocol) and protocol.takes_shots else None

    def _techniques(self) -> list[Mitigation]:
        protocol = self._sampled_protocol()
        return self.lab.techniques(protocol) if protocol else []

    def _samples(self, given: Sequence[Any]) -> list[Samples]:
        """Those of each table. They share their points."""
        self.check()
        feature_map = self.resolved_feature_map()
        plain = [table.rows if isinstance(table, Repeated) else table for table in given]
        first = feature_map.in_order(plain[0])
        tables = [_as_rows(feature_map.in_order(aligned(table, first))) for table in plain]
        if tables[0].shape[1] != tables[-1].shape[1]:
            raise QanomError(f"X has {tables[0].shape[1]} columns and Y {tables[-1].shape[1]}.")
        check_count("The number of qubits", feature_map.n_qubits(tables[0].shape[1]), 1, MAX_QUBITS)
        angles = feature_map.angles(np.vstack(tables))
        if (largest := max(angles.max(), -angles.min())) > _LARGEST_ANGLE:
            raise QanomError(f"An angle of {largest:.3g} is too large: scale the rows.")
        parts = list(starmap(slice, pairwise(accumulate(map(len, tables), initial=0))))
        repetitions = np.zeros(len(angles), int)
        for table, part in zip(given, parts, strict=True):
            repetitions[part] = table.repetitions if isinstance(table, Repeated) else 0
        samples = Samples.of(self.feature_map_for(angles.shape[1]), angles, repetitions)
        return [samples[part] for part in parts]

    def _sides(self, X: Any, Y: Any, in_key_order: bool = False) -> tuple[_Side, _Side]:
        sides = [
            _Side.of(part, in_key_order) for part in self._samples([X] if Y is None else [X, Y])
        ]
        return sides[0], sides[-1]

    def _requests(
        self, rows: _Side, columns: _Side, reading: str | None = "estimate"
    ) -> list[Request]:
        """One for each variant, with its shots stored. `reading` is the protocol's method."""
        lab, sides = self.lab, (rows.samples, columns.samples)
        if protocol := self._sampled_protocol():
            return lab.requests(protocol, *sides, reading)
        request = lab.request(self.resolved_protocol(), *sides, None, False)  # type: ignore[arg-type]
        which: dict[str, Any] = {
            "rows": request.rows,
            "columns": request.columns,
            "prepare": lab.session.states,
        }
        fidelities = partial(lab.simulated, sides[0], partial(IdealSimulator.fidelities, **which))
        vectors = partial(lab.simulated, sides[0], IdealSimulator.bloch_vectors)
        return [replace(request, fidelities=fidelities, bloch_vectors=vectors)]

    def _entries(self, requests: Sequence[Request]) -> Estimate:
        request, protocol = requests[0], requests[0].protocol
        if protocol.has_coordinates:
            return gaussian_estimate(request, *self._coordinates(requests), protocol.gamma)
        estimate = self._mitigated([each.protocol.estimate(each) for each in requests])
        for correction in self._corrections:
            estimate = correction.entries(request.points.keys[request.rows], estimate)
        return estimate

    def _coordinates(self, requests: Sequence[Request]) -> tuple[np.ndarray, np.ndarray]:
        measured = [request.protocol.coordinates(request) for request in requests]
        value, variance = measured[0]
        if self._techniques():
            # Distances are corrected for this variance, so it is that of the shots alone.
            estimate = self._mitigated([Estimate.normal(*vectors) for vectors in measured], False)
            value, variance = estimate.value, estimate.stderr() ** 2
        for correction in self._corrections:
            value, variance = correction.coordinates(requests[0].points.keys, value, variance)
        return value, variance

    def _mitigated(self, estimates: list[Estimate], with_bias: bool = True) -> Estimate:
        return combine_variants(self._techniques(), estimates, with_bias)


@dataclass(frozen=True)
class _Side:
    """The distinct samples of a table, and the position among them of each row."""

    samples: Samples
    of_row: np.ndarray
    in_order: bool

    @classmethod
    def of(cls, samples: Samples, in_key_order: bool) -> _Side:
        points, of_row = np.unique(samples.of_sample, return_inverse=True)
        if len(points) == len(samples) and not in_key_order:
            return cls(samples, of_row, True)
        return cls(replace(samples, of_sample=points), of_row, False)

    def expand(self, block: np.ndarray, axis: int = 0) -> np.ndarray:
        return block if self.in_order else block.take(self.of_row, axis)


def _with_all_errors(
    estimated: Callable[[Sequence[Request]], Estimate], requests: Sequence[Request]
) -> Estimate:
    if not _is_calibrated(requests):
        return estimated(requests)
    return with_calibration_error(
        estimated(requests), lambda redraw: estimated(_redrawn(requests, redraw))
    )


def _is_calibrated(requests: Sequence[Request]) -> bool:
    source = requests[0].measurements
    return bool(requests[0].mitigations) and isinstance(source, Pooled) and source.is_calibrated


def _redrawn(requests: Sequence[Request], redraw: int) -> list[Request]:
    return [each.redrawn(cast(Pooled, each.measurements).redrawn(redraw)) for each in requests]


def _expanded(
    estimate: Estimate, expand: Callable[[np.ndarray], np.ndarray], rows: _Side
) -> Estimate:
    """From distinct points back to the rows that were asked for."""

    def replicates(rng: np.random.Generator) -> Iterator[np.ndarray]:
        return map(expand, estimate.replicates(rng))

    def purity() -> tuple[np.ndarray, np.ndarray]:
        assert estimate.purity is not None
        value, stderr = estimate.purity()
        return rows.expand(value), rows.expand(stderr)

    return Estimate(
        expand(estimate.value),
        lambda: expand(estimate.stderr()),
        replicates,
        purity if estimate.purity else None,
        without_calibration=lambda: expand(estimate.shot_noise()),
    )


def _as_rows(table: Any) -> np.ndarray:
    try:
        if np.iscomplexobj(table):
            raise TypeError("they are complex")
        rows = np.asarray(table, dtype=float)
    except (TypeError, ValueError) as error:
        raise QanomError(f"The rows must be real numbers: {error}") from None
    if rows.ndim != 2 or rows.size == 0:
        raise QanomError(f"The rows must be a table (row, feature), not of shape {rows.shape}.")
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise QanomError(f"Row {row}, column {column} is {rows[row, column]}: NaN or infinite.")
    return rows


def as_dataset(estimate: Estimate) -> xarray.Dataset:
    import xarray

    block = ("row", "column")
    dataset = xarray.Dataset(
        {"value": (block, estimate.value), "stderr": (block, estimate.stderr())}
    )
    if estimate.purity:
        purity, stderr = estimate.purity()
        dataset.update({"purity": ("row", purity), "purity_stderr": ("row", stderr)})
    return dataset

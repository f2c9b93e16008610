"""Runs the optimiser, and keeps its result with the run."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.optimize import minimize
from sklearn.base import clone

from qanom.acquisition.needs import Needs
from qanom.errors import QanomError
from qanom.feature_maps.stored import StoredFeatureMap, describe_map, is_built_in
from qanom.identity import digest
from qanom.kernels import QuantumKernel, _as_rows
from qanom.native import fewer_blas_threads
from qanom.records import Cost
from qanom.simulation.adjoint import Adjoint
from qanom.simulation.lowering import lower
from qanom.store import Document
from qanom.training.gradients import Measured, Simulated, fidelity_block, projected_block
from qanom.training.problem import Encoder, OpenMap, Problem, classes_of

# Evaluations and sample rows, where they take no shots and where they do.
_FREE, _PAID = (40, 200), (8, 12)

Evaluate = Callable[[np.ndarray], tuple[float, np.ndarray]]


class _Stop(Exception):
    """Ends the optimiser, whose own limit a line search may pass."""


class Training:
    """Of the kernel's own feature map, under its protocol and on its backend.

    The optimiser is deterministic, so a training that was cut off replays its stored shots and goes
    on from there. `context` is all beside the map, the rows and the seed that the stored weights
    stand for.
    """

    def __init__(
        self, kernel: QuantumKernel, X: np.ndarray, y: Any, encode: Encoder, context: Any = None
    ) -> None:
        self.kernel, self.feature_map = kernel, kernel.feature_map
        self.protocol, backend = kernel.resolved_protocol(), kernel.lab.backend
        ideal = backend is not None and backend.identity().get("name") == "statevector"
        whole = getattr(self.protocol, "qubits", None) is None
        simulated = self.feature_map.simulated_training or (ideal and whole)
        self.takes_shots = self.protocol.name != "exact" and not simulated
        steps, rows = _PAID if self.takes_shots else _FREE
        self.n_steps, seed = self.feature_map.n_steps or steps, int(kernel.random_state)
        classes = classes_of(y, len(X), self.feature_map.objective)
        rows = self.feature_map.n_sample_rows or rows
        self.problem = Problem.of(self.feature_map.weighted(), X, classes, encode, rows, seed)
        self.start = self.feature_map.starting_weights(self.problem.width)
        asked = [self.feature_map.n_steps, self.feature_map.n_sample_rows]
        self._facts = [context, seed, self.protocol.name, [n and int(n) for n in asked]]
        self._arrays = X, self.start, np.array([]) if classes is None else classes

    @cached_property
    def _key(self) -> str:
        circuit = self._whole.identity()
        return digest(
            [*self._facts, circuit, bool(self.feature_map.simulated_training)], *self._arrays
        )

    @cached_property
    def _whole(self) -> OpenMap:
        return OpenMap(self.problem.circuit, self.problem.width)

    def restore(self) -> bool:
        """Give the map its weights, if the run has them."""
        stored = self.kernel.lab.store.record("weights", self._key)
        if stored is not None:
            self._keep(stored)
        return stored is not None

    def run(self, later: Needs | None = None) -> None:
        """Give the map its weights. No step is sent unless the budget covers `later` too."""
        store = self.kernel.lab.store
        if (stored := store.record("weights", self._key)) is None:
            found = (
                self._measure(later or Needs())
                if self.takes_shots
                else self._optimise(self.evaluate)
            )
            stored = store.remember("weights", self._key, partial(self._described, found))
        self._keep(stored)

    def _described(self, found: Document) -> Document:
        """With what analysis needs of a user's own map, so that it does without its code."""
        trained = copy.copy(self.feature_map).keep(
            found["weights"], found["objective"], self.problem.width
        )
        if not self.kernel.lab.store.persistent or is_built_in(trained):
            return found
        untrained = self.feature_map.preparation_key(self.problem.width)
        facts = {
            "of": [untrained, self._facts[0]],
            "map": describe_map(trained, self.problem.width),
        }
        return Document(found.description | facts, found.variables)

    def _keep(self, stored: Document) -> None:
        self.feature_map.keep(stored["weights"], stored["objective"], self.problem.width)
        _count_shots(self.kernel, stored)

    def plan(self) -> tuple[Needs, Needs, int]:
        """The steps up to the first that lacks shots, a forecast of the rest, and the most rounds.

        It measures nothing.
        """
        if not self.takes_shots:
            return Needs(), Needs(), 0
        measured, rounds, tried = self._measured, [], []

        def replay(weights: np.ndarray) -> tuple[float, np.ndarray]:
            rounds.append(measured.needs(weights))
            schedule = measured.kernel.lab.schedule(rounds[-1])
            if not schedule.is_empty or schedule.awaited:
                tried.append(weights)
                raise _Stop
            return measured(weights)

        self._descend(replay)
        if not tried:
            return sum(rounds, Needs()), Needs(), len(rounds)
        return (
            sum(rounds, Needs()),
            measured.forecast(tried[0], self.n_steps - len(rounds)),
            self.n_steps,
        )

    @cached_property
    def _measured(self) -> Measured:
        return Measured(self.problem, self.kernel, self.start)

    def _measure(self, later: Needs) -> Document:
        measured, rest = self._measured, [self._measured.forecast(self.start, self.n_steps - 1)]

        def step(weights: np.ndarray) -> tuple[float, np.ndarray]:
            # The first step answers for all of them.
            measured.kernel.lab.measure(
                measured.needs(weights), rest.pop() + later if rest else later
            )
            return measured(weights)

        usage = measured.kernel.usage
        try:
            found = self._optimise(step)
        finally:
            self.kernel.usage.new += usage.new
        return Document({"cost": asdict(Cost(usage.circuits, usage.shots))}, found.variables)

    @cached_property
    def evaluate(self) -> Evaluate:
        """The objective and its gradient at some weights."""
        if self.takes_shots:
            return self._measured
        preparation = self._whole.preparation(self.problem.width + len(self.start))
        if (lowered := lower(preparation)) is None:
            raise QanomError(
                "Exact gradients need fixed gates and symbolic rotations on up to three qubits, "
                "or gates that Cirq decomposes into them. Another backend trains from shots."
            )
        block: Any = fidelity_block
        if self.protocol.has_coordinates:
            bases, gamma = getattr(self.protocol, "bases", "XYZ"), self.protocol.gamma
            block = partial(projected_block, bases=bases, gamma=gamma)
        return Simulated(self.problem, Adjoint(lowered, preparation.n_symbols["x"]), block)

    def _descend(self, evaluate: Evaluate) -> list[tuple[float, np.ndarray]]:
        """Each evaluation's value and weights."""
        seen: list[tuple[float, np.ndarray]] = []

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            if len(seen) == self.n_steps:
                raise _Stop
            # Rounded, so that another machine's last bits ask for the same circuits.
            weights = weights.round(4) if self.takes_shots else weights.copy()
            value, gradient = evaluate(weights)
            seen.append((value, weights))
            return -value, -gradient

        with suppress(_Stop), fewer_blas_threads():
            minimize(loss, self.start, jac=True, method="L-BFGS-B", options={"gtol": 1e-7})
        return seen

    def _optimise(self, evaluate: Evaluate) -> Document:
        values, tried = map(np.array, zip(*self._descend(evaluate), strict=True))
        return Document(
            {"cost": asdict(Cost())},
            {"weights": (("weight",), tried[values.argmax()]), "objective": (("step",), values)},
        )


def pending_training(
    kernel: QuantumKernel, X: np.ndarray, y: Any, encode: Encoder, context: str
) -> Training | None:
    """None if the run has the weights, which the kernel's feature map then gets."""
    if not isinstance(stand_in := kernel.feature_map, StoredFeatureMap):
        training = Training(kernel, X, y, encode, context)
        return None if training.restore() else training
    for record in kernel.lab.store.records("weights"):
        if record.description.get("of") == [stand_in.facts["key"], context]:
            stand_in.facts = record.description["map"]
            _count_shots(kernel, record)
            return None
    return stand_in.refuse()


def _count_shots(kernel: QuantumKernel, weights: Document) -> None:
    """The kernel rests on the training's shots, though it never reads them."""
    cost = Cost(**weights.description["cost"])
    if cost.circuits:
        each = cost.shots // cost.circuits + (np.arange(cost.circuits) < cost.shots % cost.circuits)
        kernel.usage.add_shots(digest([], weights["weights"]), each.shape, slice(None), each, True)


def fit_alone(
    feature_map: Any, X: Any, y: Any, kernel: QuantumKernel | None
) -> tuple[np.ndarray, np.ndarray, int]:
    """Outside a detector, where rows go to the circuit as they are."""
    if not isinstance(kernel, QuantumKernel | None):
        raise QanomError(f"kernel must be a QuantumKernel, not {kernel!r}.")
    fresh = type(feature_map)(**feature_map.get_params(deep=False))
    own = (QuantumKernel() if kernel is None else clone(kernel)).set_params(feature_map=fresh)
    own.protocol, rows = own.protocol or "inversion", _as_rows(fresh.in_order(X))
    own.check()
    if not fresh.needs_training:
        return fresh.starting_weights(rows.shape[1]), np.zeros(0), rows.shape[1]
    backend = own.lab.backend
    context = [
        repr(own.protocol),
        repr(own.mitigation),
        backend and backend.identity(),
        fresh.scale,
    ]
    if kernel is not None:
        own._usage = kernel.usage
    Training(own, rows, y, lambda rows: [fresh.angles(rows)], context).run()
    return fresh.weights_, fresh.history_, fresh.n_features_in_

"""Runs the optimiser, and keeps its result with the run."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from itertools import chain, repeat
from typing import Any

import numpy as np
from scipy.optimize import minimize
from sklearn.base import clone

from qanom.core.identity import digest
from qanom.core.native import fewer_blas_threads
from qanom.errors import QanomError
from qanom.feature_maps.stored import StoredFeatureMap, describe_map, is_built_in
from qanom.kernels import QuantumKernel, _as_rows
from qanom.lab.needs import Needs
from qanom.records import Cost
from qanom.store import Document
from qanom.training.gradients import Measured, Simulated
from qanom.training.problem import Problem, ToViews, classes_of

# Evaluations and sample rows, where they take no shots and where they do.
_FREE, _PAID = (40, 200), (8, 12)

Evaluate = Callable[[np.ndarray], tuple[float, np.ndarray]]
# The objective at each step, with the weights that gave it.
Evaluations = list[tuple[float, np.ndarray]]


class _Stop(Exception):
    """Ends the optimiser, whose own limit a line search may pass."""


class Training:
    """Trains a kernel's feature map, under its protocol and on its backend.

    The optimiser is deterministic, so a training that was cut off replays its stored shots and goes
    on from there. The weights are stored under the map, the rows, the seed and `context`.
    """

    def __init__(
        self, kernel: QuantumKernel, X: np.ndarray, y: Any, encode: ToViews, context: Any = None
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
        asked = [n and int(n) for n in (self.feature_map.n_steps, self.feature_map.n_sample_rows)]
        facts = [context, seed, self.protocol.name, asked, self.problem.open_map.identity()]
        facts.append(bool(self.feature_map.simulated_training))
        self._context = context
        self._key = digest(facts, X, self.start, np.array([]) if classes is None else classes)

    def restore(self) -> bool:
        """Give the map its weights, if the run has them."""
        stored = self.kernel.lab.store.record("weights", self._key)
        if stored is not None:
            self._keep(stored)
        return stored is not None

    def run(self, later: Needs | None = None) -> None:
        """Give the map its weights. No step is sent unless the budget covers `later` too."""
        self._keep(self.kernel.lab.store.remember("weights", self._key, lambda: self._train(later)))

    def _train(self, later: Needs | None) -> Document:
        if self.takes_shots:
            seen, cost = self._descend_with_shots(later or Needs())
        else:
            seen, cost = self._descend(self.evaluate), Cost()
        values, tried = map(np.array, zip(*seen, strict=True))
        weights, width = tried[values.argmax()], self.problem.width
        facts: dict[str, Any] = {"cost": asdict(cost)}
        trained = copy.copy(self.feature_map).keep(weights, values, width)
        # Analysis then does without the code of a user's own map.
        if self.kernel.lab.store.persistent and not is_built_in(trained):
            facts["of"] = [self.feature_map.preparation_key(width), self._context]
            facts["map"] = describe_map(trained, width)
        variables: Any = {"weights": (("weight",), weights), "objective": (("step",), values)}
        return Document(facts, variables)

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
        known = sum(rounds, Needs())
        if not tried:
            return known, Needs(), len(rounds)
        return known, measured.forecast(tried[0], self.n_steps - len(rounds)), self.n_steps

    @cached_property
    def _measured(self) -> Measured:
        return Measured(self.problem, self.kernel, self.start)

    def _descend_with_shots(self, later: Needs) -> tuple[Evaluations, Cost]:
        measured, usage = self._measured, self._measured.kernel.usage
        # The first step is sent only if the budget covers all the others too.
        ahead = chain([measured.forecast(self.start, self.n_steps - 1) + later], repeat(later))

        def step(weights: np.ndarray) -> tuple[float, np.ndarray]:
            measured.kernel.lab.measure(measured.needs(weights), next(ahead))
            return measured(weights)

        try:
            return self._descend(step), Cost(usage.circuits, usage.shots)
        finally:
            self.kernel.usage.new += usage.new

    @cached_property
    def evaluate(self) -> Evaluate:
        """The objective and its gradient at some weights."""
        if self.takes_shots:
            return self._measured
        return Simulated(self.problem, self.protocol, len(self.start))

    def _descend(self, evaluate: Evaluate) -> Evaluations:
        seen: Evaluations = []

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


def pending_training(
    kernel: QuantumKernel, X: np.ndarray, y: Any, encode: ToViews, context: str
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
    """Add the training's shots to the kernel's usage, though it never reads them."""
    cost = Cost(**weights.description["cost"])
    if cost.circuits:
        each = cost.shots // cost.circuits + (np.arange(cost.circuits) < cost.shots % cost.circuits)
        kernel.usage.add_shots(digest([], weights["weights"]), each.shape, slice(None), each, True)


def fit_alone(
    feature_map: Any, X: Any, y: Any, kernel: QuantumKernel | None
) -> tuple[np.ndarray, np.ndarray, int]:
    """Train outside a detector, on rows as they are. It gives the arguments of `keep`."""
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

"""The objective and its gradient: exact on the noiseless simulator, or else from shots."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import clone

from qanom.core.limits import check_memory
from qanom.devices.simulation.adjoint import Adjoint
from qanom.devices.simulation.lowering import lower
from qanom.errors import QanomError
from qanom.feature_maps.weighted import beside
from qanom.kernels import QuantumKernel
from qanom.lab.needs import Needs
from qanom.training.problem import Problem

# A weight moves far enough to turn its gates by this many half-turns, in root mean square. The
# slope of a sinusoid then comes out 2% low, and shot noise is near that of the parameter-shift
# rule, which needs two blocks for every gate where this needs two for every weight.
_TURNS = 0.1
_LONGEST_STEP = 0.5

# A block of the kernel, and the function that turns a gradient with respect to it into one with
# respect to the states.
_Block = tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]


def _fidelity_block(vectors: np.ndarray, n_columns: int) -> _Block:
    """The fidelities of all states with the first `n_columns`."""
    overlaps = vectors @ vectors[:n_columns].conj().T

    def pull_back(gradient: np.ndarray) -> np.ndarray:
        # The square among the columns acts from both sides, which one product serves.
        weighted = gradient * overlaps
        weighted[:n_columns] += weighted[:n_columns].conj().T
        pull = weighted @ vectors[:n_columns]
        pull[:n_columns] += weighted[n_columns:].conj().T @ vectors[n_columns:]
        return pull

    return overlaps.real**2 + overlaps.imag**2, pull_back


def _projected_block(vectors: np.ndarray, n_columns: int, bases: str, gamma: float) -> _Block:
    index = np.arange(vectors.shape[1])
    bits = 1 << np.arange(len(index).bit_length() - 1)
    signs, conjugates = np.where(index & bits[:, None], -1.0, 1.0), vectors.conj()
    # Xψ is ψ with that bit flipped, Zψ is ψ times its sign, and Y = -iZX.
    sums = [
        (conjugates * vectors[:, index ^ bit]) @ np.column_stack([sign**2, sign])
        for bit, sign in zip(bits, signs, strict=True)
    ]
    x, y = np.transpose(sums)
    z = (conjugates * vectors).real @ signs.T
    bloch = np.hstack([x.real, y.imag, z]) * np.repeat([axis in bases for axis in "XYZ"], len(bits))
    kernel = np.exp(-gamma * cdist(bloch, bloch[:n_columns], "sqeuclidean"))

    def pull_back(gradient: np.ndarray) -> np.ndarray:
        weighted, columns = -2 * gamma * gradient * kernel, bloch[:n_columns]
        slopes = weighted.sum(axis=1)[:, None] * bloch - weighted @ columns
        slopes[:n_columns] += weighted.sum(axis=0)[:, None] * columns - weighted.T @ bloch
        along_x, along_y, along_z = np.split(slopes, 3, axis=1)
        pull = along_z @ signs * vectors
        for q, bit in enumerate(bits):
            pull += (along_x[:, [q]] - 1j * along_y[:, [q]] * signs[q]) * vectors[:, index ^ bit]
        return pull

    return kernel, pull_back


class Simulated:
    """The exact gradient, by the adjoint method."""

    def __init__(self, problem: Problem, protocol: Any, n_weights: int) -> None:
        preparation = problem.open_map.preparation(problem.width + n_weights)
        if (lowered := lower(preparation)) is None:
            raise QanomError(
                "Exact gradients need fixed gates and symbolic rotations on up to three qubits, "
                "or gates that Cirq decomposes into them. Another backend trains from shots."
            )
        self.problem, self.adjoint = problem, Adjoint(lowered, preparation.n_symbols["x"])
        self.block: Callable[[np.ndarray, int], _Block] = _fidelity_block
        if protocol.has_coordinates:
            bases = getattr(protocol, "bases", "XYZ")
            self.block = partial(_projected_block, bases=bases, gamma=protocol.gamma)
        n_views, n_rows, _ = problem.angles.shape
        check_memory(
            80 * n_views * n_rows * (2**self.adjoint.n_qubits + problem.n_columns),
            f"Training on {n_rows:,} states of {self.adjoint.n_qubits} qubits",
            "Take fewer sample rows or qubits.",
        )

    def __call__(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        problem, n_views = self.problem, len(self.problem.angles)
        values, to_weights = problem.circuit.differentiated(problem.rows, weights)
        vectors, to_values = self.adjoint.states(values)
        blocks = [self.block(view, problem.n_columns) for view in np.split(vectors, n_views)]
        value, gradient = problem.objective(np.mean([kernel for kernel, _ in blocks], axis=0))
        pull = np.vstack([pull_back(gradient / n_views) for _, pull_back in blocks])
        return value, to_weights(to_values(pull))


class Measured:
    """Central differences of the kernel, put through the objective's own gradient."""

    def __init__(self, problem: Problem, kernel: QuantumKernel, start: np.ndarray) -> None:
        self.problem = problem
        self.kernel = clone(kernel).set_params(feature_map=problem.open_map)
        before, *moved = (
            problem.circuit.differentiated(problem.rows, weights)[0]
            for weights in (start, *(start + 1e-3 * np.eye(len(start))))
        )
        speeds = 1e3 * np.sqrt([((after - before) ** 2).sum(axis=1).mean() for after in moved])
        # Powers of two, so that another machine's last bits ask for the same circuits.
        self.steps = 2 ** np.log2(_TURNS / np.maximum(speeds, _TURNS / _LONGEST_STEP)).round()

    def _blocks(self, weights: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each view at the weights, then with each weight raised, then with each one lowered."""
        shifts = np.vstack([0 * weights, np.diag(self.steps), -np.diag(self.steps)])
        views = [beside(view, weights + shift) for shift in shifts for view in self.problem.angles]
        return [(rows, rows[: self.problem.n_columns]) for rows in views]

    def needs(self, weights: np.ndarray) -> Needs:
        return self.kernel.needs(self._blocks(weights))

    def forecast(self, weights: np.ndarray, n_steps: int) -> Needs:
        """As many circuits as further steps take, at weights that stand in for theirs."""
        return sum((self.needs(weights + np.pi * 1e-5 * (1 + n)) for n in range(n_steps)), Needs())

    def __call__(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        found = np.array([self.kernel(*block) for block in self._blocks(weights)])
        kernels = found.reshape(-1, len(self.problem.angles), *found.shape[1:]).mean(axis=1)
        value, gradient = self.problem.objective(kernels[0])
        raised, lowered = np.split(kernels[1:], 2)
        return value, np.tensordot(raised - lowered, gradient) / (2 * self.steps)

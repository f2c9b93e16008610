"""Applies a tensor product of one-qubit matrices to vectors over outcomes."""

from functools import reduce

import numpy as np

_QUBITS_A_PRODUCT = 6


def apply_to_each_qubit(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """(⊗_q matrices[q]) v along the last axis, as a few matrix products."""
    shape, n_groups = vectors.shape, -(-len(matrices) // _QUBITS_A_PRODUCT)
    result, below = vectors.astype(float, copy=False), 1
    for group in reversed(np.array_split(matrices, n_groups)):
        product = reduce(np.kron, group)
        if below == 1:
            result = result.reshape(-1, len(product)) @ product.T
        else:
            result = product @ result.reshape(-1, len(product), below)
        below *= len(product)
    return result.reshape(shape)

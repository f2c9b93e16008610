"""Applies a tensor product of one-qubit matrices to vectors over outcomes."""

from functools import reduce

import numpy as np

# One qubit's factor in W[s, s'] = D (-2)^(-Hamming(s, s')). It takes |s⟩⟨s| to 3 |s⟩⟨s| - 1.
W = np.array([[2.0, -1.0], [-1.0, 2.0]])
_QUBITS_A_PRODUCT = 6


def apply_to_each_qubit(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """(⊗_q matrices[q]) v along the last axis. A single matrix stands for every qubit's."""
    matrices = np.broadcast_to(matrices, (vectors.shape[-1].bit_length() - 1, 2, 2))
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

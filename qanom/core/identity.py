"""Content hashes. They name circuits in the store and seed their simulated shots."""

import hashlib
import json
import secrets
from typing import Any

import numpy as np

# Angles that agree to 4e-9 rad are one point, so last-bit differences between machines
# do not cause a circuit to be measured again.
_ANGLE_GRID = 2.0**28


def mix(key: Any, value: Any) -> np.ndarray:
    """Fold `value` into the 64-bit `key`, elementwise, with the SplitMix64 finaliser."""
    with np.errstate(over="ignore"):
        z = np.asarray(key, np.uint64) * np.uint64(0xD1342543DE82EF95)
        z = z + np.asarray(value, np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def point_keys(angles: np.ndarray, repetitions: np.ndarray | None = None) -> np.ndarray:
    """One 64-bit key a row, from its angles. Repetition r above 0 adds r - 1 as a last angle."""
    keys = np.full(len(angles), angles.shape[1], np.uint64)
    for column in angles.T:  # one at a time, since a million rows' copies take half a gigabyte
        keys = mix(keys, (np.rint(column * _ANGLE_GRID) + 0.0).view(np.uint64))
    if repetitions is not None and (again := repetitions > 0).any():
        keys[again] = point_keys(np.column_stack([angles[again], repetitions[again] - 1]))
    return keys


def row_keys(rows: np.ndarray) -> np.ndarray:
    """One 64-bit key a row, from the exact bits of its numbers."""
    keys = np.full(len(rows), rows.shape[1], np.uint64)
    for column in rows.T:
        keys = mix(keys, (column + 0.0).view(np.uint64))  # + 0.0 turns -0.0 into 0.0
    return keys


def digest(description: Any, *arrays: np.ndarray) -> str:
    """Sixteen hex digits that identify a JSON-able description and some arrays."""
    sha = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for array in arrays:
        sha.update(repr(array.shape).encode())
        sha.update(np.ascontiguousarray(array).tobytes())
    return sha.hexdigest()[:16]


def new_id() -> str:
    """Sixteen random hex digits, for what has no content to be named by."""
    return secrets.token_hex(8)

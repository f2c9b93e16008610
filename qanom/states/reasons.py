"""From each region's part of a score, to the qubits that are responsible."""

from __future__ import annotations

import numpy as np

from qanom.states.regions import Regions

_MOST_REASONS = 5
# A later reason must explain this share of what the first does.
_LEAST_SHARE = 0.25
# A qubit is named with a partner if they keep this share of its part between them.
_JOINT_SHARE = 0.7
# Shot noise seldom gives a qubit's regions this much.
_CLEAR_PART = 25.0
WHOLE = "all"


def qubit_name(qubit: int) -> str:
    return f"q{qubit}"


def qubit_parts(parts: np.ndarray, regions: Regions) -> np.ndarray:
    """(state, qubit): each region's part, divided equally among its qubits."""
    return parts @ (regions.members / regions.members.sum(axis=1, keepdims=True))


def pair_parts(parts: np.ndarray, regions: Regions) -> np.ndarray:
    """(qubit, qubit), for one state: a larger region's part is divided among its pairs."""
    members = regions.members.astype(float)
    sizes = members.sum(axis=1)
    pairs = (members.T * (parts / np.maximum(sizes * (sizes - 1) / 2, 1))) @ members
    np.fill_diagonal(pairs, (parts * (sizes == 1)) @ members)
    return pairs


def reason(parts: np.ndarray, regions: Regions) -> str:
    """A text such as "q3;q6+q7". Each entry names the qubits that explain most of what is left."""
    left, members, named, most = parts.astype(float), regions.members, [], 0.0
    if regions.with_whole:
        whole, left, members = left[-1], left[:-1], members[:-1]
        # A faulty qubit spoils the whole state too, and is then the better reason.
        if (left @ members).max() < min(whole / 2, _CLEAR_PART):
            return WHOLE
    for _ in range(_MOST_REASONS):
        gains = left @ members
        chosen, gain = [int(gains.argmax())], gains.max()
        most = max(most, gain)
        if gain <= _LEAST_SHARE * most:
            break
        while True:
            joint = (left * members[:, chosen].all(axis=1)) @ members
            joint[chosen] = 0
            if joint.max() < _JOINT_SHARE * gain:
                break
            chosen.append(int(joint.argmax()))
        named.append("+".join(map(qubit_name, sorted(chosen))))
        left[members[:, chosen].all(axis=1)] = 0
    return ";".join(named)

"""Shadows as text, in the format of the code for Huang, Kueng and Preskill (arXiv:2002.08953)."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from qanom.core.limits import check_memory
from qanom.errors import QanomError
from qanom.shots.arrays import from_shadows
from qanom.shots.importers.reading import Reading

_FORM = "the number of qubits, and then a line for each shot, such as X 1 Z -1 Y 1"


def read_text(path: Path, n_qubits: int | None) -> Reading:
    """One state. Each qubit of a line has its basis and its eigenvalue."""
    check_memory(60 * path.stat().st_size, "Reading it", "Take fewer shots.")
    lines = enumerate(map(str.split, path.read_text("utf-8-sig").splitlines()), 1)
    (_, head), *shots = [(number, words) for number, words in lines if words] or [(0, [])]
    if len(head) != 1 or not head[0].isdecimal() or not shots:
        raise QanomError(f"A text file holds {_FORM}.")
    for number, words in shots:
        if len(words) != 2 * int(head[0]) or not set(words[1::2]) <= {"1", "+1", "-1"}:
            raise QanomError(f"Line {number} is no shot of {head[0]} qubits. It must hold {_FORM}.")
    table = np.array([words for _, words in shots])
    return Reading(from_shadows(table[:, 1::2] == "-1", table[:, ::2]), "big")

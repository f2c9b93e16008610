"""Outcomes that are written as text, such as the keys of a dictionary of counts."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from qanom.errors import QanomError
from qanom.measurements.packed import check_width
from qanom.shots.arrays import width_for

_PREFIXED = re.compile(r"0x[0-9a-fA-F]+|0b[01]+").fullmatch
_BITS = re.compile(r"[01]+([ _][01]+)*").fullmatch
_WHOLE = re.compile(r"0|[1-9][0-9]{0,400}").fullmatch


def bits_of_keys(keys: Sequence[str], n_qubits: int | None) -> tuple[np.ndarray, list[int]]:
    """(key, bit) from the left, and the widths of the registers that spaces set apart."""
    registers: list[int] = []
    if not keys:
        raise QanomError("It holds no shots.")
    if all(map(_BITS, keys)):
        layouts = {tuple(map(len, re.split("[ _]", key))) for key in keys}
        if len(layouts) == 1:
            registers = list(layouts.pop())
        elif not all(key.isdigit() and (key == "0" or key[0] == "1") for key in keys):
            raise QanomError("Bitstrings must have one length, or all lack their leading zeros.")
        digits = [re.sub("[ _]", "", key) for key in keys]
        width = sum(registers) or max(*map(len, digits), n_qubits or 0)
    elif all(map(_PREFIXED, keys)) or all(map(_WHOLE, keys)):
        values = [int(key, 0) for key in keys]
        digits, width = [f"{value:b}" for value in values], width_for(max(values), n_qubits)
    else:
        raise QanomError("Outcomes must be all bitstrings, all whole numbers, or all as 0x1f.")
    check_width(width)
    text = "".join(key.zfill(width) for key in digits).encode()
    return np.frombuffer(text, np.uint8).reshape(len(keys), width) == ord("1"), registers


def checked_counts(setting: dict[str, Any] | list[str]) -> dict[str, int]:
    """From counts, or from a list with a bitstring for each shot."""
    counts = setting if isinstance(setting, dict) else Counter(setting)
    if not all(type(n) in (int, float) and 0 <= n < 2**40 and n % 1 == 0 for n in counts.values()):
        raise QanomError("Counts must be whole numbers of shots, not probabilities.")
    return {key: int(count) for key, count in counts.items()}

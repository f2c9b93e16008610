"""What importers share: what they find in a file, its settings, and outcomes written as text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qanom.errors import QanomError
from qanom.measurements.packed import Measurements, check_width
from qanom.shots.arrays import as_bases, checked_unitaries, width_for

_PREFIXED = re.compile(r"0x[0-9a-fA-F]+|0b[01]+").fullmatch
_BITS = re.compile(r"[01]+([ _][01]+)*").fullmatch
_WHOLE = re.compile(r"0|[1-9][0-9]{0,400}").fullmatch


def first_of(arrays: Mapping[str, Any], *names: str) -> np.ndarray | None:
    return next((np.asarray(arrays[name]) for name in names if name in arrays), None)


@dataclass(frozen=True)
class StatedSettings:
    """The bases or the unitaries that a file gives."""

    bases: np.ndarray | None = None
    unitaries: np.ndarray | None = None
    # Whether the bases were words such as "XXZ", which tools write in either direction.
    has_words: bool = False

    @classmethod
    def of(cls, arrays: Mapping[str, Any]) -> StatedSettings:
        unitaries = first_of(arrays, "unitaries", "measurement_settings", "local_unitaries")
        if unitaries is None and (real := first_of(arrays, "unitary_real")) is not None:
            unitaries = real + 1j * np.asarray(arrays.get("unitary_imag", 0))
        if unitaries is not None:
            return cls(unitaries=checked_unitaries(unitaries))
        if (given := first_of(arrays, "bases", "recipes")) is None:
            return cls()
        bases = as_bases(given, ("point", "setting", "qubit"))
        return cls(bases, has_words=bases.ndim > given.ndim)

    @property
    def count(self) -> int | None:
        if self.unitaries is not None:
            return len(self.unitaries)
        return self.bases.shape[-2] if self.bases is not None and self.bases.ndim > 1 else None

    def width(self, stated: int | None) -> int | None:
        """The number of qubits, if the settings or the user say."""
        own = None if self.unitaries is None else self.unitaries.shape[1]
        if self.bases is not None and self.bases.ndim > 1:
            own = self.bases.shape[-1]
        if own and stated not in (None, own):
            raise QanomError(
                f"--qubits and its settings disagree: it has {own} qubits, not {stated}."
            )
        return own or stated


@dataclass(frozen=True)
class Reading:
    """A file's shots as they are written, with the leftmost bit as qubit 0."""

    measurements: Measurements
    # The order that the file's format fixes, if it does. Else the user says, or `likely_order`.
    bit_order: str | None = None
    likely_order: str | None = None
    settings: StatedSettings = StatedSettings()
    # The widths of its classical registers, from the left, if it has several.
    registers: Sequence[int] = ()
    points: list[str] | None = None
    # All else that it holds by name, such as `time`.
    arrays: Mapping[str, Any] = field(default_factory=dict)

    def qubit_names(self, n_qubits: int) -> tuple[str, ...] | None:
        """From an array `qubits`, unless that only holds their number."""
        given = first_of(self.arrays, "qubits")
        if given is None or given.shape != (n_qubits,):
            return None
        if len(set(names := tuple(given.astype(str).tolist()))) < n_qubits:
            raise QanomError("Its array qubits gives two qubits the same name.")
        return names


def bits_of_keys(keys: Sequence[str], n_qubits: int | None) -> tuple[np.ndarray, list[int]]:
    """The bits (key, bit) of outcomes written as text, and the widths of their registers."""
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

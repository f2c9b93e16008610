"""Stated limits on a job, and the checks that refuse one before anything is allocated."""

import numbers
import shutil
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from qanom.errors import QanomError

MAX_QUBITS = 1024  # of one sample
# Beyond it, an overlap from randomized measurements is only noise.
MAX_OVERLAP_QUBITS = 32
MAX_SIMULATED_QUBITS = 26
MAX_LOCALITY = 6
MAX_LAYERS = 100
MAX_SHOTS_PER_CIRCUIT = 100_000_000
MAX_SETTINGS = 100_000
MAX_COMPONENTS = 10_000


def check_count(name: str, value: Any, least: int, most: int) -> None:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not (whole and least <= value <= most):
        raise QanomError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


def check_choice(name: str, value: Any, choices: Iterable[Any]) -> None:
    if value not in list(choices):
        listed = ", ".join(map(str, choices))
        raise QanomError(f"{name} must be one of {listed}, not {value!r}.")


def format_bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


@cache
def memory_bytes() -> int:
    return psutil.virtual_memory().total


def check_memory(needed: float, job: str, remedy: str) -> None:
    allowed = 0.75 * memory_bytes()
    if needed > allowed:
        raise QanomError(
            f"{job} needs about {format_bytes(needed)} of memory, and "
            f"{format_bytes(allowed)} would fit. {remedy}"
        )


def check_disk(needed: float, folder: Path) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if needed > free:
        raise QanomError(
            f"The shots need about {format_bytes(needed)}, and {format_bytes(free)} would fit on "
            "the disk. Keep counts only (--keep counts), or take fewer rows or shots."
        )


def check_simulable(n_qubits: int) -> None:
    if n_qubits > MAX_SIMULATED_QUBITS:
        raise QanomError(
            f"The circuit has {n_qubits} qubits, and at most {MAX_SIMULATED_QUBITS} can be "
            "simulated. Take fewer qubits, or a device."
        )
    check_memory(128 * 2**n_qubits, f"Simulating {n_qubits} qubits", "Take fewer qubits.")

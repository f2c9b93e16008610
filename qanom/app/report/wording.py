"""Figures in words."""

from typing import Any

_UNITS = (("years", 365.25 * 86_400), ("days", 86_400), ("hours", 3600), ("minutes", 60))

# The paper's rate, and that of every figure labelled "at 5 kHz".
SHOT_RATE = 5000.0


def duration(seconds: float) -> str:
    unit, length = next(((u, n) for u, n in _UNITS if seconds >= 2 * n), ("seconds", 1))
    return f"{seconds / length:,.{1 if seconds < 100 * length else 0}f} {unit}"


def circuit_figures(forecast: dict[str, Any]) -> dict[str, Any]:
    """A backend's forecast, under the names that commands print."""
    renamed = {"qubits": "placement", "fidelity": "predicted_fidelity"}
    return {renamed.get(name, name): value for name, value in forecast.items()}

"""Figures in words."""

_UNITS = (("years", 365.25 * 86_400), ("days", 86_400), ("hours", 3600), ("minutes", 60))


def duration(seconds: float) -> str:
    unit, length = next(((u, n) for u, n in _UNITS if seconds >= 2 * n), ("seconds", 1))
    return f"{seconds / length:,.{1 if seconds < 100 * length else 0}f} {unit}"

"""Counts and lists, as notes and errors word them."""

from collections.abc import Sequence


def shorten(text: str, width: int = 60) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def listing(items: Sequence[object], most: int = 8) -> str:
    shown = ", ".join(shorten(repr(item)) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """As in "row 3" or "rows 3, 7"."""
    return f"{noun}{'s' * (len(numbers) > 1)} {listing(numbers)}"

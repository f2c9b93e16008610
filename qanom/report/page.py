"""Self-contained HTML pages. Every value is escaped, and a page may load and run nothing."""

from __future__ import annotations

import base64
import io
import math
import warnings
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from qanom import __version__
from qanom.report.alarms import calibration
from qanom.report.wording import duration

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")

_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": f"cycler(color={list(PALETTE)})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9.5,
    "legend.fontsize": 8.5,
    "legend.framealpha": 0.85,
    "legend.edgecolor": "none",
    "svg.fonttype": "none",
    "svg.hashsalt": "qanom",
}


def style() -> Any:
    """The context in which figures are drawn and rendered."""
    return matplotlib.rc_context(_STYLE)


def literal(text: str, longest: int = 40) -> str:
    """A user's text for a figure: short, and never read as a formula."""
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    short = printable if len(printable) <= longest else printable[: longest - 1] + "…"
    return short.replace("$", r"\$")


def _image(figure: Figure) -> str:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def _number(value: Any, digits: int = 3) -> str:
    if value is None or not math.isfinite(value):
        return "–"
    return f"{value:,}" if isinstance(value, int) else f"{value:,.{digits}f}"


def render(template: str, **values: Any) -> str:
    loader = jinja2.PackageLoader("qanom.report")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters.update(image=_image, number=_number, duration=duration)
    environment.globals.update(version=__version__, calibration=calibration)
    return environment.get_template(template).render(**values)

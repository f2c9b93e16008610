"""The style of every figure, and users' text within one."""

import io
import warnings
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, NullLocator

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
    # Publishers ask for fonts that are embedded as TrueType.
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "qanom",
}


def style() -> Any:
    """The context, or the decorator, under which figures are drawn and saved."""
    return matplotlib.rc_context(_STYLE)


def literal(text: str, longest: int = 40) -> str:
    """A user's text for a figure: short, and never read as a formula."""
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    short = printable if len(printable) <= longest else printable[: longest - 1] + "…"
    return short.replace("$", r"\$")


def legend_label(name: str) -> str:
    # A leading space keeps Matplotlib from hiding a name that starts with an underscore.
    return " " + literal(name, 44)


def plain_decades(axes: Axes) -> None:
    """Label a logarithmic y axis without formulas, whose parser is slow to start.

    Over more than two decades it also has no minor ticks, each of which is slow to draw.
    """
    low, high = axes.get_ylim()
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(LogFormatter())
    if high > 100 * low:
        axes.yaxis.set_minor_locator(NullLocator())


def saved(figure: Figure, kind: str) -> bytes:
    """As a PNG, PDF or SVG file without a date, so that equal figures give equal bytes."""
    buffer, dpi = io.BytesIO(), min(150, 30_000 / figure.get_figheight())
    undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.get(kind)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a browser draws such letters in its own fonts
        figure.savefig(buffer, format=kind, dpi=dpi, metadata=undated)
    return buffer.getvalue()

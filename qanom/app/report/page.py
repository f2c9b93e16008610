"""Self-contained HTML pages. Every value is escaped, and a page may load and run nothing."""

from __future__ import annotations

import base64
import math
from typing import Any

import jinja2
from matplotlib.figure import Figure

from qanom import __version__
from qanom.app.report.alarms import calibration
from qanom.app.report.wording import duration
from qanom.core.drawing import saved


def _image(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(saved(figure, "svg")).decode()


def _number(value: Any, digits: int = 3) -> str:
    if value is None or not math.isfinite(value):
        return "–"
    return f"{value:,}" if isinstance(value, int) else f"{value:,.{digits}f}"


def render(template: str, **values: Any) -> str:
    loader = jinja2.PackageLoader("qanom.app.report")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters.update(image=_image, number=_number, duration=duration)
    environment.globals.update(version=__version__, calibration=calibration)
    return environment.get_template(template).render(**values)

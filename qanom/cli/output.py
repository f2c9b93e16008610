"""Results go to stdout. Progress, notes and errors go to stderr."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click

from qanom.errors import QanomError, UnknownSettingError

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(record.getMessage(), err=True)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Show notes, and turn a user's error into a line or two."""
    log, handler = logging.getLogger("qanom"), _Stderr()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    except click.UsageError as error:
        hint = f" See: {error.ctx.command_path} --help" if error.ctx else ""
        raise click.UsageError(error.format_message() + hint) from None
    except UnknownSettingError as error:
        raise click.UsageError(f"{error} The command's --help lists qanom's own.") from None
    except QanomError as error:
        raise click.ClickException(str(error)) from None
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        raise click.ClickException(f"{error.strerror or error}{place}.") from None
    except KeyboardInterrupt:
        click.echo("\nStopped. Finished work is kept: run the same command to go on.", err=True)
        raise click.exceptions.Exit(130) from None
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def show(result: Mapping[str, Any], as_json: bool, hidden: tuple[str, ...] = ()) -> None:
    """Print a result. `hidden` names the details that only JSON has room for."""
    if as_json:
        from pydantic_core import to_json

        click.echo(to_json(result, inf_nan_mode="null"))
        return
    shown = {k: v for k, v in result.items() if k not in hidden and v not in (None, [], {})}
    shown = {k: v for k, v in shown.items() if (k, v) != ("pending_jobs", 0)}
    width = max(map(len, shown))
    for name, value in shown.items():
        label = name.replace("_", " ")
        if isinstance(value, list) and isinstance(value[0], Mapping):
            click.echo("\n".join([label, *_table(value)]))
        else:
            click.echo(f"{label:<{width}}  {_text(value, name)}")


def _text(value: Any, name: str = "") -> str:
    if isinstance(value, float) and "cost" in name.split("_") and math.isfinite(value):
        return f"{math.ceil(round(100 * value, 6)) / 100:,.2f}"  # enough as a --max-cost
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {_text(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value))
    return "-" if value is None else str(value)


def _table(rows: list[Mapping[str, Any]]) -> list[str]:
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[name.replace("_", " ") for name in names]]
    cells += [[_text(row.get(name), name) for name in names] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]

"""A remote service's errors: which of them may pass, retries, and messages without credentials."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn, TypeVar

from qanom.errors import BackendError, QanomError

log = logging.getLogger("qanom")

T = TypeVar("T")

TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)

_FIRST_DELAY, _LONGEST_DELAY = 0.5, 60.0

_LONGEST = 300
_HIDDEN = "[hidden]"
_LABEL = (
    r"bearer|api[-_ ]?key|access[-_ ]?key|token|secret|password|credential|signature|authorization"
)
_PROSE = r"is|was|has|are|were|not|expired|invalid|missing|failed|for|to|or|and|in|with"
# What follows a telling word, a user or a query in an address, and any long random string.
_CREDENTIALS = re.compile(
    rf"""(?ix)
    (?P<label>(?:{_LABEL})\w*(?:['"]?\s*[:=]\s*['"]?|\s+['"]?)(?:(?:bearer|basic|apikey)\s+)?)
        (?!(?:{_PROSE})\b)[^\s'",;)]+
    | (?P<scheme>://)[^/\s]+(?=@)
    | (?P<query>\?)\S+=\S+
    | (?=[\w+=]*\d)[\w+=]{{24,}}
    """
)


class ServiceUnavailableError(BackendError, ConnectionError):
    """A service failed in a way that may pass, so the call is worth repeating."""


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those behind it, down to the first that qanom has explained already."""
    while error is not None:
        yield error
        error = None if isinstance(error, QanomError) else error.__cause__ or error.__context__


def http_status(error: BaseException) -> int | None:
    """The status, wherever the client keeps it. Often only the innermost error has it."""
    for link in causes_of(error):
        response = getattr(link, "response", None)
        if isinstance(response, dict):  # botocore's
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        for holder in (link, response):
            for attribute in ("code", "status_code"):
                if isinstance(code := getattr(holder, attribute, None), int) and 300 <= code < 600:
                    return int(code)
    return None


def is_transient(error: BaseException) -> bool:
    import requests

    if isinstance(
        error, ConnectionError | TimeoutError | requests.ConnectionError | requests.Timeout
    ):
        return True
    return http_status(error) in TRANSIENT_STATUSES


def with_retries(call: Callable[[], T], seconds: float) -> T:
    """Repeats `call` after transient errors for up to `seconds`. Other errors propagate."""
    import tenacity

    def cause(state: tenacity.RetryCallState) -> str:
        assert state.outcome is not None
        return _described(state.outcome.exception() or Exception())

    def tell(state: tenacity.RetryCallState) -> None:
        log.warning(
            "The backend failed (%s). Trying again in %g s.", cause(state), state.upcoming_sleep
        )

    def give_up(state: tenacity.RetryCallState) -> NoReturn:
        raise BackendError(
            f"The backend kept failing ({cause(state)}) for the {seconds:g} s allowed for retries. "
            "Finished jobs are kept: run again to resume."
        )

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_transient),
        wait=tenacity.wait_exponential(_FIRST_DELAY, _LONGEST_DELAY),
        stop=tenacity.stop_before_delay(seconds),
        before_sleep=tell,
        retry_error_callback=give_up,
    )(call)


def _described(error: BaseException) -> str:
    """Only the type and the status, unless an adapter has cleared the message of credentials."""
    if isinstance(error, BackendError):
        return str(error).partition(". It is not counted")[0].rstrip(".")
    code = http_status(error)
    return type(error).__name__ + (f", status {code}" if code else "")


def one_line(text: object, secrets: Iterable[str | None] = ()) -> str:
    """The text without those secrets, or anything else that looks like a credential."""
    line = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    for secret in filter(None, secrets):
        line = line.replace(secret, _HIDDEN)
    line = _CREDENTIALS.sub(
        lambda found: (found["label"] or found["scheme"] or found["query"] or "") + _HIDDEN,
        line[: 10 * _LONGEST],
    )
    return (line if len(line) <= _LONGEST else line[:_LONGEST] + "…").strip("'\" ").rstrip(".")

"""Retries of calls to a remote service, with backoff and a time limit."""

import logging
from collections.abc import Callable
from typing import NoReturn, TypeVar

from qanom.errors import BackendError

log = logging.getLogger("qanom")

T = TypeVar("T")

RETRY_SECONDS = 600.0

_FIRST_DELAY, _LONGEST_DELAY = 0.5, 60.0


def status_code(error: BaseException) -> int | None:
    """The HTTP status of an error, wherever the vendor's client keeps it."""
    for holder in (error, getattr(error, "response", None), error.__cause__):
        for attribute in ("code", "status_code"):
            if isinstance(code := getattr(holder, attribute, None), int):
                return int(code)
    return None


def describe_error(error: BaseException) -> str:
    """Only the type and the status, unless an adapter has cleared the message of credentials."""
    if isinstance(error, BackendError):
        return str(error).partition(". It is not counted")[0].rstrip(".")
    code = status_code(error)
    return type(error).__name__ + (f", status {code}" if code else "")


def is_transient(error: BaseException) -> bool:
    import requests

    if isinstance(
        error, ConnectionError | TimeoutError | requests.ConnectionError | requests.Timeout
    ):
        return True
    return status_code(error) in (408, 429, 500, 502, 503, 504)


def with_retries(call: Callable[[], T], seconds: float) -> T:
    """Repeats `call` after transient errors for up to `seconds`. Other errors propagate."""
    import tenacity

    def cause(state: tenacity.RetryCallState) -> str:
        assert state.outcome is not None
        return describe_error(state.outcome.exception() or Exception())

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

"""Errors that a user can act on. The command line prints them without a traceback."""

from typing import Any


class QanomError(ValueError):
    """Bad input or a refused request. The message names the cause and what to do.

    Example:
        >>> import qanom
        >>> try:
        ...     qanom.make_detector(nu=2)
        ... except qanom.QanomError as error:
        ...     print(error)
        nu must be less than or equal to 1, not 2.
    """


class MissingShotsError(QanomError):
    """A result needs circuits that are not stored, and there is no backend to run them."""

    def __init__(
        self, circuits: int, shots: int, remedy: str = "Give the kernel a backend."
    ) -> None:
        super().__init__(circuits, shots, remedy)
        self.circuits, self.shots, self.remedy = circuits, shots, remedy

    def __str__(self) -> str:
        return (
            f"This needs {self.circuits:,} circuits ({self.shots:,} shots) that were not "
            f"measured. {self.remedy}"
        )


class DamagedRunError(QanomError):
    """A file of a run is truncated, altered or missing."""


class BudgetError(QanomError):
    """A request would spend more than `max_shots` or `max_cost` allows."""


class DriftError(QanomError):
    """The device has changed so much since training that the p-values do not hold."""


class LostSignalError(QanomError):
    """A mitigation would divide by a signal that its own shot noise hides."""


class BackendError(QanomError):
    """A backend failed, or returned something other than what was asked for."""


class JobRefusedError(BackendError):
    """A service certainly did not accept a job, so nothing was charged for it."""


class JobFailedError(BackendError):
    """A job that a service accepted will never finish. It may have been charged."""


class JobCancelledError(JobFailedError):
    """A job was cancelled before it finished."""


class JobLostError(BackendError):
    """A service does not know a job, or returns what cannot be its result."""


class PartlyAcceptedError(BackendError):
    """A job takes several requests, and not all are known to be accepted. `handle` has those."""

    def __init__(self, message: str, handle: Any, code: int | None = None) -> None:
        super().__init__(message, handle, code)
        self.message, self.handle, self.code = message, handle, code

    def __str__(self) -> str:
        return self.message


class PendingJobsError(QanomError):
    """Jobs were submitted and have not come back. The same call collects them later."""

    def __init__(self, jobs: int, circuits: int, shots: int, advice: str) -> None:
        super().__init__(jobs, circuits, shots, advice)
        self.jobs, self.circuits, self.shots, self.advice = jobs, circuits, shots, advice

    def __str__(self) -> str:
        return f"{self.jobs:,} job(s) of {self.circuits:,} circuits are pending. {self.advice}"


class UnknownSettingError(QanomError):
    """Neither qanom nor a chosen plug-in declares a setting of that name."""

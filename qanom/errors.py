"""Errors that a user can act on. The command line prints them without a traceback."""


class QanomError(ValueError):
    """Bad input or a refused request. The message names the cause and what to do."""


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
    """A request would spend more shots than `max_shots` allows."""


class BackendError(QanomError):
    """A backend failed, or returned something other than what was asked for."""

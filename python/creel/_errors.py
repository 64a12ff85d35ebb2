"""The exceptions that the package raises."""


class Error(Exception):
    """Creel could not do what was asked. The message says why, and what to do next."""


class TaskError(Error):
    """A task failed. `cause` is as in `creel tasks --json`, such as "timeout" or "memory"."""

    def __init__(self, message: str, cause: str = "error") -> None:
        super().__init__(message)
        self.cause = cause


class RemoteTraceback(Exception):  # noqa: N818
    """The `__cause__` of an exception that a function raised in its sandbox."""

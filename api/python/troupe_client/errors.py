"""The ways in which a request fails."""


class TroupeError(Exception):
    """A request or a job was refused, or came to nothing."""


class Refused(TroupeError):
    """`code` is one of the protocol's, such as invalid_job, not_found or conflict."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.message} ({self.code})"


class NoAnswer(TroupeError, TimeoutError):
    """The request may or may not have been carried out."""


class JobFailed(TroupeError):
    """A job that `train` ran was sound, but its run failed."""

"""The kinds of failure that cross a process boundary, and the exit code of each."""

from enum import StrEnum


class Kind(StrEnum):
    INVALID_INPUT = "invalid_input"
    NOT_FOUND = "not_found"
    PERMISSION_DENIED = "permission_denied"
    EXTERNAL_DENIED = "external_denied"
    UNAVAILABLE = "unavailable"
    TIMEOUT = "timeout"
    CANCELED = "canceled"
    UNSPECIFIED = "unspecified"


EXIT_CODES = {
    Kind.UNSPECIFIED: 1,
    Kind.INVALID_INPUT: 2,
    Kind.NOT_FOUND: 3,
    Kind.UNAVAILABLE: 4,
    Kind.TIMEOUT: 4,
    Kind.PERMISSION_DENIED: 5,
    Kind.EXTERNAL_DENIED: 5,
    Kind.CANCELED: 130,
}
EXIT_NOT_OK = 6  # The work ran, and its verdict was not ok.


class Failure(Exception):
    """A refusal that is meant for the user. Any other exception is a bug."""

    def __init__(self, kind: Kind, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.message = message

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.kind]


def invalid(message: str) -> Failure:
    return Failure(Kind.INVALID_INPUT, message)


def not_found(message: str) -> Failure:
    return Failure(Kind.NOT_FOUND, message)


def unavailable(message: str) -> Failure:
    return Failure(Kind.UNAVAILABLE, message)


def denied(message: str) -> Failure:
    return Failure(Kind.PERMISSION_DENIED, message)

"""The errors that a user can act on."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

CUT_SHORT = "is cut short. Replace or remove it."


class UgacError(Exception):
    """A problem whose message names the file or setting, the cause and the remedy."""


class Diverged(UgacError):
    """Training gave non-finite values, step after step."""


class Incomplete(UgacError):
    """A report was written, but had to leave some files or methods out."""

    def __init__(self, message: str, metrics: dict[str, Any]) -> None:
        super().__init__(message)
        self.metrics = metrics

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.metrics)


class Stopped(KeyboardInterrupt):
    """Work ended early on a signal, after saving. Like Ctrl-C, it passes `except Exception`."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.signal_number)


@contextmanager
def about(file: object) -> Iterator[None]:
    """Start the message of an error within with the file's name."""
    try:
        yield
    except UgacError as error:
        raise UgacError(f"{file}: {error}") from error


def unreadable(error: Exception) -> UgacError:
    """Turn a decoder's error into the rest of a sentence that starts with the file's name."""
    if isinstance(error, EOFError):
        return UgacError(CUT_SHORT)
    cause = " ".join(str(getattr(error, "strerror", None) or error).split())
    return UgacError(f"cannot be read ({cause[:200]}). Replace or remove it.")


def listing(problems: Sequence[str], limit: int = 10) -> str:
    """Join problems into one message, a line each, and count those that do not fit."""
    rest = [f"... and {len(problems) - limit} more"] if len(problems) > limit else []
    return "\n".join([*problems[:limit], *rest])

"""Messages and progress bars, on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from rich import progress
from rich.console import Console


class Advance(Protocol):
    def __call__(self, amount: float = 1, /) -> None: ...


class Display:
    """What a command shows while it works. Text is never read as markup.

    A `quiet` one shows only warnings. A `silent` one, as of torchrun's other processes, nothing.
    """

    def __init__(self, quiet: bool = False, *, silent: bool = False) -> None:
        self.quiet = quiet or silent
        self._console = Console(
            stderr=True, quiet=silent, markup=False, emoji=False, highlight=False
        )

    def say(self, message: str) -> None:
        """Report progress."""
        if not self.quiet:
            self._console.print(message, soft_wrap=True)

    def warn(self, message: str) -> None:
        """Report what bears on whether the result can be trusted."""
        self._console.print(f"Warning: {message}", soft_wrap=True)

    def milestone(self, message: str) -> None:
        """Report progress where no bar can move, such as a cluster job's log."""
        if not (self._console.is_terminal or self._console.is_jupyter):
            self.say(message)

    @contextmanager
    def bar(self, label: str, total: int, done: int = 0) -> Iterator[Advance]:
        """Show a bar with the time left, and yield the call that advances it."""
        with progress.Progress(
            progress.TextColumn(label),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left"),
            console=self._console,
            refresh_per_second=2,
            transient=True,
            disable=self.quiet or not (self._console.is_terminal or self._console.is_jupyter),
        ) as bars:
            task = bars.add_task(label, total=total, completed=done)
            yield lambda amount=1: bars.advance(task, amount)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"

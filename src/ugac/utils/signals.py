"""Signals: ending on one as on Ctrl-C, so that `finally` blocks run, or putting it off."""

import signal
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager

from ugac.utils.errors import Stopped


@contextmanager
def unwinding(advice: str = "") -> Iterator[None]:
    """Have `kill` and a closed terminal raise `Stopped`, unless the caller handles them."""

    def stop(number: int, _: object) -> None:
        raise Stopped(f"Stopped by {signal.Signals(number).name}. {advice}".strip(), number)

    with _handled(("SIGTERM", "SIGHUP"), stop, lambda old: old == signal.SIG_DFL):
        yield


@contextmanager
def deferred(*names: str) -> Iterator[list[int]]:
    """Yield a list that collects these signals, in place of their usual effect.

    A repeated signal is put off too: launchers often pass one on to a process that already has it.
    """
    received: list[int] = []
    with _handled(names, lambda caught, _: received.append(caught), lambda old: old is not None):
        yield received


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Have Ctrl-C, `kill` and a closed terminal wait until a short block is through."""
    received: list[int] = []
    try:
        with deferred("SIGINT", "SIGTERM", "SIGHUP") as received:
            yield
    finally:
        for number in received:
            signal.raise_signal(number)


@contextmanager
def _handled(
    names: Collection[str],
    handler: Callable[[int, object], None],
    replaces: Callable[[object], bool],
) -> Iterator[None]:
    """Python lets only the main thread handle signals, and Windows lacks some."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in signal.Signals:
                if number.name in names and replaces(signal.getsignal(number)):
                    stack.callback(signal.signal, number, signal.signal(number, handler))
        yield

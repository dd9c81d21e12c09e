"""Putting off Ctrl-C and SIGTERM until the run is saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yield a list that collects the signals, in place of their usual effect.

    A repeated signal is put off too: launchers often pass one on to a process that already has it.
    """
    received: list[int] = []
    # Python lets only the main thread handle signals.
    is_main = threading.current_thread() is threading.main_thread()
    previous = {
        number: signal.signal(number, lambda caught, _: received.append(caught))
        for number in ((signal.SIGINT, signal.SIGTERM) if is_main else ())
    }
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

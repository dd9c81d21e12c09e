"""Ending on a signal as on Ctrl-C, so that `finally` blocks run."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ugac.utils.errors import Stopped


@contextmanager
def unwinding(advice: str = "") -> Iterator[None]:
    """Have `kill` and a closed terminal raise `Stopped`, unless the caller handles them."""

    def stop(number: int, _: object) -> None:
        raise Stopped(f"Stopped by {signal.Signals(number).name}. {advice}".strip(), number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in signal.Signals:
                if number.name in ("SIGTERM", "SIGHUP") and (
                    signal.getsignal(number) == signal.SIG_DFL
                ):
                    signal.signal(number, stop)
                    stack.callback(signal.signal, number, signal.SIG_DFL)
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Have Ctrl-C, `kill` and a closed terminal wait until a short block is through."""
    received: list[int] = []

    def deliver() -> None:
        for number in received:
            signal.raise_signal(number)

    with ExitStack() as stack:
        stack.callback(deliver)
        if threading.current_thread() is threading.main_thread():
            for number in signal.Signals:
                if (
                    number.name in ("SIGINT", "SIGTERM", "SIGHUP")
                    and signal.getsignal(number) is not None
                ):
                    handler = signal.signal(number, lambda caught, _: received.append(caught))
                    stack.callback(signal.signal, number, handler)
        yield

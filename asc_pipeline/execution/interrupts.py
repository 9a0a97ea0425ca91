"""Defers Ctrl-C and SIGTERM, so that a training can finish its step and save a checkpoint."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def defer_interrupts() -> Iterator[list[int]]:
    """Yield a list that receives the first SIGINT or SIGTERM, and raise that signal on exit.

    A second signal takes effect immediately. Outside the main thread, nothing is deferred.
    """
    received_signals: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received_signals
        return

    def restore_handlers() -> None:
        for signal_number, handler in original_handlers.items():
            signal.signal(signal_number, handler)

    def record_signal(signal_number: int, frame: object) -> None:
        received_signals.append(signal_number)
        restore_handlers()

    original_handlers = {
        signal_number: signal.signal(signal_number, record_signal)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
        if signal.getsignal(signal_number) not in (signal.SIG_IGN, None)
    }
    try:
        yield received_signals
    finally:
        restore_handlers()
        if received_signals:
            signal.raise_signal(received_signals[0])

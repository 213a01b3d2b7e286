"""Turns termination signals into an orderly shutdown, which stops the engines and removes temporary directories."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

TERMINATION_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


@contextmanager
def handle_signals(received_signals: list[signal.Signals]) -> Iterator[None]:
    """Make SIGTERM and SIGHUP interrupt the body as SIGINT does, and append the first of them to `received_signals`."""
    from broadsheet.storage.retries import retries_cancelled

    def handle_interrupt(signal_number: int, frame: FrameType | None) -> None:
        retries_cancelled.set()
        raise KeyboardInterrupt

    def handle_termination(signal_number: int, frame: FrameType | None) -> None:
        if received_signals:  # `timeout` signals both the process and its group. A repeat must not abort the cleanup.
            return
        received_signals.append(signal.Signals(signal_number))
        retries_cancelled.set()
        # Spark and Ray Train install SIGINT handlers that cancel their running work.
        interrupt_handler = signal.getsignal(signal.SIGINT)
        if not callable(interrupt_handler):
            raise KeyboardInterrupt
        interrupt_handler(signal.SIGINT, frame)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handlers = {signal.SIGINT: handle_interrupt, **dict.fromkeys(TERMINATION_SIGNALS, handle_termination)}
    previous_handlers = {signal_number: signal.getsignal(signal_number) for signal_number in handlers}
    for signal_number, handler in handlers.items():
        if previous_handlers[signal_number] != signal.SIG_IGN:  # As under nohup.
            signal.signal(signal_number, handler)
    try:
        yield
    finally:
        retries_cancelled.clear()
        for signal_number, previous_handler in previous_handlers.items():
            signal.signal(signal_number, previous_handler or signal.SIG_DFL)


def terminate_child_processes() -> None:
    """Send SIGTERM to this process's children. A JVM whose startup was interrupted would otherwise never exit."""
    import psutil

    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            child.terminate()

"""Converts SIGINT, SIGTERM and SIGHUP to `KeyboardInterrupt`, regardless of which thread receives the signal."""

import os
import signal
import threading
import time

_WAKEUP_SIGNAL = signal.SIGURG
_WAKEUP_INTERVAL_SECONDS = 0.05


def install_signal_handlers(exit_code: int) -> None:
    """Make the first signal raise `KeyboardInterrupt`, and a later SIGINT or SIGTERM exit with `exit_code`."""
    handled = threading.Event()

    def handle_signal(*_: object) -> None:
        handled.set()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            # A second signal exits immediately, and the watchdog cleans up.
            signal.signal(signal_number, lambda *_: os._exit(exit_code))
        raise KeyboardInterrupt

    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN or signal_number != signal.SIGHUP:
            signal.signal(signal_number, handle_signal)
    signal.signal(_WAKEUP_SIGNAL, lambda *_: None)
    read_fd, write_fd = os.pipe()
    os.set_blocking(write_fd, False)
    signal.set_wakeup_fd(write_fd, warn_on_full_buffer=False)
    threading.Thread(target=_wake_main_thread, args=(read_fd, handled), daemon=True).start()


def _wake_main_thread(read_fd: int, handled: threading.Event) -> None:
    """Wait for a signal number on `read_fd`, then signal the main thread repeatedly until `handled` is set.

    Python runs handlers only in the main thread, and does not wake it for a signal that another thread received.
    A thread that has just started a child process can receive one, because it unblocks all signals at that point.
    """
    while os.read(read_fd, 1)[0] == _WAKEUP_SIGNAL:
        pass
    while not handled.is_set():
        signal.pthread_kill(threading.main_thread().ident or 0, _WAKEUP_SIGNAL)
        time.sleep(_WAKEUP_INTERVAL_SECONDS)

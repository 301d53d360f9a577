"""Exit statuses, stop signals and subprocesses."""

from __future__ import annotations

import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from typing import Callable, ClassVar, Iterator

from ensemble_rl.errors import RunError, UserError
from ensemble_rl.utils.streams import discard_output_if_disconnected

INTERRUPTED_EXIT_STATUS = 130
# Ctrl-C sends SIGINT, `docker stop` or a scheduler sends SIGTERM, and closing the terminal sends
# SIGHUP. SIGUSR1 is a scheduler's advance warning. Windows has only the first two.
_STOP_SIGNALS = [
    number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1")
]
_STOP_MESSAGE = b"\nSaving after this iteration. Press Ctrl-C again to exit without saving.\n"
# A launcher can forward a Ctrl-C that was already delivered. A later one comes from the user.
_DUPLICATE_SIGNAL_WINDOW_SECONDS = 2
_BLOCKED_HANDLER_TIMEOUT_SECONDS = 2
_PARENT_POLL_INTERVAL_SECONDS = 0.5


class StopSignal(KeyboardInterrupt):
    """Raised inside `raise_on_stop_signal`. The caller catches it and finishes the iteration."""

    def __init__(self) -> None:
        super().__init__("the run is stopping")


def run_for_exit_status(function: Callable[..., int | None], *arguments: object) -> int:
    """Call `function(*arguments)` and return its result as an exit status, with None as 0.

    A `UserError` is printed and gives 2, a `RunError` is printed and gives 1, and a stop signal
    gives 130.
    """
    with discard_output_if_disconnected():
        try:
            with handle_stop_signals(_interrupt_once):
                return function(*arguments) or 0
        except (UserError, RunError) as error:
            print(f"error: {error}", file=sys.stderr)
            return 2 if isinstance(error, UserError) else 1
        except KeyboardInterrupt:
            return INTERRUPTED_EXIT_STATUS


def run_in_subprocess(function: Callable[..., int | None], *arguments: object) -> int:
    """Call `run_for_exit_status` in a new interpreter. If signal N kills it, return 128 + N."""
    sys.stdout.flush()
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=run_and_exit, args=(function, *arguments))
    process.start()
    try:
        process.join()
    except KeyboardInterrupt:
        # The child saves a checkpoint, so it must also receive a signal sent only to the parent.
        process.terminate()
        process.join()
        raise
    return convert_exit_code(process.exitcode)


def convert_exit_code(exit_code: int | None) -> int:
    """Convert `Process.exitcode`, which is -N if signal N killed it, to a shell's exit status."""
    status = exit_code or 0
    return 128 - status if status < 0 else status


def run_and_exit(function: Callable[..., int | None], *arguments: object) -> None:
    """The entry point of a subprocess."""
    sys.exit(run_for_exit_status(function, *arguments))


def stop_when_parent_exits() -> None:
    """Start a thread that sends SIGTERM to this process once its parent process has exited."""
    parent_id = os.getppid()

    def watch_parent() -> None:
        while os.getppid() == parent_id:
            time.sleep(_PARENT_POLL_INTERVAL_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch_parent, daemon=True).start()


class StopRequest(ExitStack):
    """A context in which a stop signal only sets a flag, so that training can save and then stop.

    A second Ctrl-C raises `KeyboardInterrupt`. Output is discarded if its reader exits, as `tee`
    does on the same signal.
    """

    active: ClassVar[StopRequest | None] = None
    raise_on_signal = False
    """Whether the first signal also raises `StopSignal`."""
    _request_time: float | None = None

    @property
    def is_requested(self) -> bool:
        """Whether a stop signal has been received."""
        return self._request_time is not None

    def __enter__(self) -> StopRequest:
        if _is_main_thread():  # Only the main thread can install signal handlers.
            self.enter_context(discard_output_if_disconnected())
            self.enter_context(handle_stop_signals(self._handle_signal))
            self.callback(setattr, StopRequest, "active", None)
            StopRequest.active = self
        return self

    def _handle_signal(self, number: int, _frame: FrameType | None) -> None:
        if self._request_time is None:
            self._request_time = time.monotonic()
            with suppress(OSError):
                os.write(2, _STOP_MESSAGE)  # `sys.stderr` is not reentrant.
            if self.raise_on_signal:
                raise StopSignal
        elif (
            number == signal.SIGINT
            and time.monotonic() > self._request_time + _DUPLICATE_SIGNAL_WINDOW_SECONDS
        ):
            raise KeyboardInterrupt


@contextmanager
def raise_on_stop_signal() -> Iterator[None]:
    """Raise `StopSignal` in slow, optional work if a stop is requested before or during it."""
    request = StopRequest.active or StopRequest()
    request.raise_on_signal = _is_main_thread()
    try:
        if request.is_requested:
            raise StopSignal
        yield
    finally:
        request.raise_on_signal = False


@contextmanager
def exit_if_signal_is_blocked() -> Iterator[None]:
    """Exit the command, without saving anything, if native code delays its signal handler.

    Python runs a handler only between bytecodes, and one call of Warp's compiler can take a minute.
    """
    if signal.getsignal(signal.SIGTERM) is not _interrupt_once:
        # Outside `run_for_exit_status`, the process belongs to a caller of the Python API.
        yield
        return
    reader, writer = socket.socketpair()

    def watch_signals() -> None:
        with reader:
            for received in iter(lambda: reader.recv(1), b""):
                time.sleep(_BLOCKED_HANDLER_TIMEOUT_SECONDS)
                # The handler uninstalls itself when it runs.
                if signal.getsignal(received[0]) is _interrupt_once:
                    os._exit(INTERRUPTED_EXIT_STATUS)

    writer.setblocking(False)
    previous_descriptor = signal.set_wakeup_fd(writer.fileno())
    threading.Thread(target=watch_signals, daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous_descriptor)
        writer.close()


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def handle_stop_signals(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Install `handler` within the block, for each stop signal that is not ignored."""
    previous_handlers = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    for number, previous_handler in previous_handlers.items():
        if previous_handler != signal.SIG_IGN:
            signal.signal(number, handler)
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)


def _interrupt_once(*_: object) -> None:
    """Raise `KeyboardInterrupt`, and ignore later signals so that a child can finish saving."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt

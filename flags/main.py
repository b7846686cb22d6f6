"""Turns a command's outcome into an exit status. It imports little, so signals are met early."""

import os
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from scalable_agent_v2.errors import ConfigError, RunError, Stopped


def main() -> NoReturn:
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        raise Stopped(number)

    def stop_again(unraisable: Any) -> None:
        """Python drops an exception that falls into a finalizer."""
        if isinstance(unraisable.exc_value, Stopped):
            signal.signal(signal.SIGALRM, lambda *_: stop(received[-1], None))
            signal.setitimer(signal.ITIMER_REAL, 0.01)
        else:
            sys.__unraisablehook__(unraisable)

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)  # Shells start background jobs with it ignored.
    sys.unraisablehook = stop_again
    sys.path.append(os.getcwd())  # For module:Id and module:Class, as with `python -m`.
    try:
        status = exit_status(sys.argv[1:], as_program=True)
    except BaseException:
        if not received:
            raise
        status = 128 + received[-1]  # An extension that is being imported raises its own error.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)  # All is saved, and Python's exit takes a while.
    try:
        sys.stdout.flush()
    except OSError:  # Or Python would complain of it as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)


def exit_status(arguments: Sequence[str], *, as_program: bool = False) -> int:
    try:
        from scalable_agent_v2.backend import startup

        from . import modes

        if as_program:
            modes.print_warnings()
            startup.spare_keras_extras()
        modes.run(arguments)
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "Stopped.", file=sys.stderr)
        return 128 + getattr(interrupt, "signal_number", signal.SIGINT)
    except BrokenPipeError:  # Whoever read the output has left, as `head` does.
        return 128 + signal.SIGPIPE
    except (ConfigError, RunError, OSError, MemoryError) as error:
        print(f"Error: {error or 'out of memory.'}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    return 0

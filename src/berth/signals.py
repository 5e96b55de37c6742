"""The signals that stop berth. This module is imported before all others, so it must stay small."""

import os
import signal

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def end_at_once_on(*numbers: signal.Signals) -> None:
    """The default action does that, except in a container's first process, for which the kernel drops it."""
    for number in numbers:
        signal.signal(number, _exit if os.getpid() == 1 else signal.SIG_DFL)


def _exit(number: int, _: object) -> None:
    os._exit(128 + number)

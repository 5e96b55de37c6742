"""Logs go to stderr: text on a terminal, JSON lines anywhere else."""

import logging
import sys
from contextlib import suppress
from typing import Literal

import structlog
from structlog.typing import Processor

Level = Literal["debug", "info", "warning", "error"]


class _Stderr:
    def write(self, line: str) -> None:
        with suppress(
            OSError
        ):  # Whoever read the log may be gone. The work goes on, and can still be stopped.
            print(line, file=sys.stderr, flush=True)

    debug = info = warning = error = critical = exception = write


def configure(level: Level = "info") -> None:
    """Warnings of libraries that use the standard `logging` come out in the same form."""
    render: Processor = structlog.processors.JSONRenderer()
    if sys.stderr.isatty():
        # With repr, text from a cluster cannot steer the terminal. Plain tracebacks show no variables.
        render = structlog.dev.ConsoleRenderer(
            repr_native_str=True, exception_formatter=structlog.dev.plain_traceback
        )
    stamps: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*stamps, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Stderr(),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(render, foreign_pre_chain=stamps))
    logging.basicConfig(handlers=[handler], level="ERROR" if level == "error" else "WARNING", force=True)

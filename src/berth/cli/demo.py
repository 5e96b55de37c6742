import asyncio
from typing import Annotated

from cyclopts import Parameter

from berth.errors import BerthError


def demo(
    *, keep: Annotated[bool, Parameter(negative=(), help="Then serve its dashboard, until Ctrl-C.")] = False
) -> None:
    """Score, place, dispatch, schedule and size on a sandbox of three clusters, then clean up."""
    from berth.runtime import logs, process
    from berth.sandbox.demo import steps

    logs.configure("warning")
    shown = asyncio.Event()
    process.run(steps.run(shown, keep=keep))
    if not shown.is_set():
        raise BerthError("the demo was stopped before its end")

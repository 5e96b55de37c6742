"""The dashboard."""

import asyncio
from collections.abc import Awaitable, Callable

from fastapi import FastAPI

from berth.web.context import Context


def install(app: FastAPI, context: Context) -> Callable[[], Awaitable[None]]:
    return lambda: asyncio.sleep(0)

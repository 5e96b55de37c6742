import asyncio
import inspect
import time


async def eventually(check, *, seconds=150, interval=0.05):
    """Call `check`, plain or async, until it gives something true, and return that.

    A failed `assert` in it counts as not yet, and is the failure shown when time runs out.
    A check that only asserts must end with `return True`.
    """
    deadline = time.monotonic() + seconds
    while True:
        try:
            result = check()
            result = await result if inspect.isawaitable(result) else result
            assert result, f"after {seconds} s, {getattr(check, '__name__', check)} still gives {result!r}"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(interval)

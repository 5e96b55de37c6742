import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect


@asynccontextmanager
async def chromium():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path)
        expect.set_options(timeout=90_000)
        yield browser
        await browser.close()

"""The console in a real Chromium, which must be on the PATH."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, Page, Request, sync_playwright

# Where the heat map lies in its canvas, as in heat-paint.js.
LEFT, RIGHT, TOP, BOTTOM = 190, 58, 4, 24


@contextmanager
def chromium() -> Iterator[Browser]:
    if not (program := shutil.which("chromium")):
        raise RuntimeError("chromium is not on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        yield browser
        browser.close()


@contextmanager
def console(browser: Browser, origin: str, scale: float = 1) -> Iterator[Page]:
    """It is an error if a script fails, or if anything is asked of another server."""
    context = browser.new_context(
        base_url=origin,
        viewport={"width": 1440, "height": 860},
        device_scale_factor=scale,
        ignore_https_errors=True,
    )
    problems: list[object] = []

    def check(request: Request) -> None:
        if not request.url.startswith(f"{origin}/"):
            problems.append(request.url)

    with context:
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", check)
        yield page
    if problems:
        raise RuntimeError(problems)


def point(page: Page, across: float, down: float) -> tuple[float, float]:
    """A place in the heat map, by shares of its width and its height."""
    box = page.locator("canvas").bounding_box()
    assert box
    return (
        box["x"] + LEFT + across * (box["width"] - LEFT - RIGHT),
        box["y"] + TOP + down * (box["height"] - TOP - BOTTOM),
    )

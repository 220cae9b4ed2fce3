"""A person in a browser. Every page that they come to is checked.

With PAGE_SHOTS=DIR, each is also saved there as a picture, at both widths.
"""

import itertools
import os
import re
import shutil
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

from axe_playwright_python.async_playwright import Axe
from playwright.async_api import async_playwright

CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    # Nothing but loopback can be reached, whatever a page or the browser tries.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    "--no-proxy-server",
]
PHONE = {"width": 360, "height": 740}
DESKTOP = {"width": 1280, "height": 800}

# Awkward texts that every page must show as they are.
MARKUP = '<script>alert("x")</script> & Co'
RIGHT_TO_LEFT = "شركة المياه (سيدني) 24!"
LONG = "Water" + "w" * 95 + " and sewerage for the quarter," * 3 + " 1 of 400."

# What a page is made of. Axe costs more than all else, and finds nothing new in the same parts.
_PARTS = """() => [...new Set([...document.body.querySelectorAll("*")].map(
    e => [e.parentElement.tagName, e.tagName, ...e.getAttributeNames(), e.getAttribute("class")]
    .join(" ")))]"""
_OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
_axe, _judged, _shots = Axe(), set(), itertools.count(1)


@asynccontextmanager
async def run_chromium():
    async with async_playwright() as playwright:
        path = shutil.which("chromium")
        async with await playwright.chromium.launch(
            executable_path=path, args=CHROMIUM_FLAGS
        ) as browser:
            yield browser


class Tab:
    def __init__(self, page, world, at):
        self.page, self.world, self.at = page, world, at
        self.status = None
        self._faults = []
        page.on("request", self._note_request)
        page.on("response", self._note_response)
        page.on("console", self._note_message)

    @classmethod
    @asynccontextmanager
    async def open(cls, chromium, world, at):
        viewport = PHONE if at == "phone" else DESKTOP
        gateway = world.stack.ready.gateway
        async with await chromium.new_context(viewport=viewport, base_url=gateway) as context:
            context.set_default_timeout(40_000)
            yield cls(await context.new_page(), world, at)

    async def sign_in(self, key, to=""):
        link = await self.world.http.post(
            "/v1/sign-in-links", headers={"Authorization": f"Bearer {key}"}
        )
        await self.go(link.json()["url"] + (to and f"&next={to}"))

    async def go(self, url, status=200):
        await self.page.goto(url)
        await self.check(status)

    async def click(self, name, status=200, *, within=None):
        """Follows the link, or sends the form by the button. `within` is text in its table row."""
        place = self.page.get_by_role("row").filter(has_text=within) if within else self.page
        link, button = (place.get_by_role(r, name=name, exact=True) for r in ("link", "button"))
        async with self.page.expect_navigation():
            await self.press(link.or_(button).first)
        await self.check(status)

    async def menu(self, name):
        if self.at == "phone":
            await self.press(self.page.get_by_role("button", name="Menu"))
        await self.click(name)

    async def press(self, control):
        """For what leads to no other page."""
        if self.at == "keyboard":
            await self._tab_to(control)
            await self.page.keyboard.press("Enter")
        else:
            await control.click()

    async def fill(self, fields):
        """By label. A checkbox takes a bool, a select an option's label, and a file a Path."""
        for label, value in fields.items():
            field = self.page.get_by_label(re.compile(rf"^{re.escape(label)}( \(optional\))?$"))
            if self.at == "keyboard":
                await self._tab_to(field)
            if isinstance(value, bool):
                await field.set_checked(value)
            elif isinstance(value, Path):
                await field.set_input_files(value)
            elif await field.evaluate("e => e.tagName") == "SELECT":
                await field.select_option(label=value)
            else:
                await field.fill(value)

    async def text(self, selector="main"):
        """As it is seen, on one line."""
        shown = await self.page.locator(selector).first.inner_text()
        return " ".join(re.sub("[\u2068\u2069]", "", shown).split())

    async def check(self, status=200):
        """Another site's page, such as the provider's, is not ours to judge."""
        if not self._is_ours(self.page.url):
            return
        where = f"{self.page.url}: {await self.text('body')}"
        assert self.status == status, where
        assert self._faults == [], where
        if parts := {(self.at == "phone", p) for p in await self.page.evaluate(_PARTS)} - _judged:
            found = await _axe.run(self.page, options={"preload": False, "resultTypes": []})
            assert found.violations_count == 0, f"{self.page.url}\n{found.generate_report()}"
            _judged.update(parts)
        number, own = next(_shots), self.page.viewport_size
        folder = os.environ.get("PAGE_SHOTS")
        for size in (PHONE, DESKTOP) if folder else (PHONE,):
            await self.page.set_viewport_size(size)
            if folder:
                name = re.sub(r"\w+_[0-9a-f.]{20,}|\W+", "-", urlsplit(self.page.url).path)
                path = f"{folder}/{size['width']}/{number:03}{name[:60]}.png"
                await self.page.screenshot(path=path, full_page=True)
            assert await self.page.evaluate(_OVERFLOW) <= 0, f"too wide: {where}"
        await self.page.set_viewport_size(own)

    async def _tab_to(self, control):
        element = await control.element_handle()
        for _ in range(200):
            await self.page.keyboard.press("Tab")
            if await element.evaluate("e => e.matches(':focus')"):
                return
        raise AssertionError(f"the Tab key never reaches {control}")

    def _is_ours(self, url):
        return url.startswith(f"{self.world.stack.ready.gateway}/")

    def _note_request(self, request):
        is_part = not request.is_navigation_request()
        if is_part and self._is_ours(self.page.url) and not self._is_ours(request.url):
            self._faults.append(f"loaded {request.url}")

    def _note_response(self, response):
        if response.request.is_navigation_request():
            self.status = response.status
        elif self._is_ours(response.url) and response.status >= 400:
            self._faults.append(f"{response.status} for {response.url}")

    def _note_message(self, message):
        if "Content Security Policy" in message.text:
            self._faults.append(message.text)

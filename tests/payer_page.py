"""A payer at their bill's page, with no browser."""

import html
import re

import httpx


def latest_code(world, email):
    return re.findall(r"Your code is (\d{6})", " ".join(m.text for m in world.mail(email)))[-1]


class PayerPage:
    def __init__(self, world, bill, email):
        self.world, self.bill, self.email = world, bill, email
        self.url = bill["payer_url"]
        self._cookies = httpx.Cookies()
        self._csrf = ""
        self._sent = 0

    async def get(self, path=""):
        return await self._send("GET", self.url + path)

    async def post(self, path="", **fields):
        """As a form that has not been sent before."""
        if not self._csrf:
            await self.get("/set-up")
        self._sent += 1
        data = {"csrf": self._csrf, "once": f"{id(self)}-{self._sent}", **fields}
        return await self._send("POST", self.url + path, data=data)

    async def change(self, path="", **fields):
        """Gives the code, if the page asks for it."""
        answer = await self.post(path, **fields)
        if "Enter your code" in answer.text:
            return await self.post(path, **fields, code=latest_code(self.world, self.email))
        return answer

    async def pay(self, **shown):
        usual = {"version": self.bill["version"], "amount_cents": self.bill["amount_cents"] / 100}
        return await self.change(**usual | shown)

    async def _send(self, method, url, **options):
        request = httpx.Request(method, url, cookies=self._cookies, **options)
        answer = await self.world.http.send(request)
        self._cookies.extract_cookies(answer)
        # The world's client serves every payer.
        self.world.http.cookies.clear()
        if found := re.search(r'name="csrf" value="([^"]+)"', answer.text):
            self._csrf = html.unescape(found[1])
        return answer

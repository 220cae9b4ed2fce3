"""`sparelane sign-in`: a link to the dashboard or the console."""

from sparelane_cli.rest import Api
from sparelane_cli.text import print_json, printable


async def sign_in_link(api: Api) -> str:
    return printable((await api.post("/v1/sign-in-links", {}))["url"])


async def print_link(api: Api, *, as_json: bool) -> None:
    url = await sign_in_link(api)
    if as_json:
        print_json({"url": url})
    else:
        print(url)

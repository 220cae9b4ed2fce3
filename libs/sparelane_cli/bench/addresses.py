"""Everything that can be read: the pages by their links, and the lists by the protos."""

import html
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, Final

from google.api import annotations_pb2
from yarl import URL

from sparelane.runtime.contracts import RPCS, Rpc
from sparelane.runtime.validation import required_fields

# As many as a page shows, so that a list is as full with few bills as with many.
_ROWS: Final = "25"
_ID: Final = re.compile(r"(?<=[/=])([a-z]+_[0-9a-f]{8}[^/?]*|[0-9]{4}-[0-9]{2})")
_LINK: Final = re.compile(r'<a [^>]*?href="([^"#]+)"')
_PAGES: Final = ("/dashboard", "/console", "/pay/")


def shape(url: URL) -> str:
    """The same for two addresses of one page, with the same choices."""
    query = "&".join(f"{k}={v}" if v.isupper() or k == "q" else k for k, v in url.query.items())
    return _ID.sub("…", url.path + (query and f"?{query}"))


async def crawl(starts: list[URL], read: Callable[[URL], Awaitable[str]]) -> dict[str, URL]:
    """One address of each shape. A CSV is a whole report, and so grows with what it reports."""
    found: dict[str, URL] = {}
    for url in (waiting := list(starts)):
        is_page = url.origin() == starts[0].origin() and url.path.startswith(_PAGES)
        if is_page and url.suffix != ".csv" and shape(url) not in found:
            found[shape(url)] = url
            links = _LINK.findall(await read(url))
            waiting += (url.join(URL(html.unescape(link))) for link in links)
    return found


def lists(role: int, known: Mapping[str, str]) -> Iterator[tuple[str, URL | None]]:
    """Each list that the role may read: whole, and by each filter that `known` has a value for.

    The address is None if the list belongs to a kind of object that is not `known`.
    """
    for rpc in RPCS:
        options: Any = rpc.descriptor.GetOptions()
        rule = options.Extensions[annotations_pb2.http]
        if role in rpc.roles and "next_cursor" in rpc.response.DESCRIPTOR.fields_by_name:
            for binding in rule, *rule.additional_bindings:
                if binding.get:
                    yield from _filtered(rpc, binding.get, known)


def _filtered(rpc: Rpc, path: str, known: Mapping[str, str]) -> Iterator[tuple[str, URL | None]]:
    fields, in_path = rpc.request.DESCRIPTOR.fields_by_name, set(re.findall(r"{(\w+)}", path))
    needed = required_fields(rpc.request) | in_path
    # A value may be for one family of paths alone.
    own = {name: known.get(f"{path.split('/')[2]}.{name}") or known.get(name) for name in fields}
    if not all(own[name] for name in needed):
        yield path, None
        return
    query = {name: str(own[name]) for name in needed - in_path}
    url = URL(path.format_map(own)).with_query(
        query | {"limit": _ROWS} if "limit" in fields else query
    )
    yield path, url
    for name, field in () if in_path else fields.items():
        if field.enum_type:
            for choice in field.enum_type.values[1:]:
                yield f"{path}?{name}={choice.name}", url.update_query({name: choice.name})
        elif (value := own[name]) and name not in (*needed, "merchant_id"):
            yield f"{path}?{name}", url.update_query({name: value})

"""What an import needs of the API."""

from typing import Any, Protocol

Json = dict[str, Any]


class Api(Protocol):
    """One merchant's REST calls. One that is refused as a whole raises Failure."""

    async def get(self, path: str, **query: str) -> Json: ...

    async def batch(self, path: str, kind: str, items: list[Json], **options: bool) -> list[Json]:
        """A result for each item, in order."""

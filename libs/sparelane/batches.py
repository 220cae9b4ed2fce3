"""Work in batches that the API takes."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Final, TypeVar

T = TypeVar("T")

# The longest bill is under 6 kB of JSON, so this many stay under the gateway's 4 MiB.
BATCH_SIZE: Final = 500


def batches(items: Iterable[T], size: int = BATCH_SIZE) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch

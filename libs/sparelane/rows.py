"""The frozen values that rules work on and tables store."""

from typing import TYPE_CHECKING, Any, cast, dataclass_transform

import msgspec

__all__ = ["Row", "astuple", "fields_of", "replace"]

if TYPE_CHECKING:
    # mypy checks the arguments of `replace` only for dataclasses, which rows behave like.
    from dataclasses import astuple, dataclass, replace

    @dataclass_transform(frozen_default=True, kw_only_default=True)
    @dataclass(frozen=True)
    class Row: ...

else:
    from msgspec.structs import astuple, replace

    class _KeywordOnly(msgspec.StructMeta):
        def __new__(cls, name, bases, namespace, **options):
            return super().__new__(cls, name, bases, namespace, kw_only=True, **options)

    class Row(msgspec.Struct, metaclass=_KeywordOnly, frozen=True, array_like=True, gc=False):
        """Like a frozen dataclass, and several times cheaper to build and copy."""


def fields_of(row: Row) -> dict[str, Any]:
    return msgspec.structs.asdict(cast(msgspec.Struct, row))

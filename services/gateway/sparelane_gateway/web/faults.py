"""The API's refusals, as a form shows them."""

import re
from collections.abc import Collection
from typing import Final

from sparelane.refusal import Refusal

# How the API begins each cause of a refusal.
_CAUSE: Final = re.compile(r"(?:^|; )([a-z][a-z0-9_.]*): ")
_SAID: Final = {
    "IDEMPOTENCY_KEY_REUSED": "This form has been sent already, with other values. Check what came"
    " of that before you send it again.",
    "SERVICE_UNAVAILABLE": "A service did not answer, so this may or may not have been done. It is"
    " safe to send the same form again.",
}


def faults(refusal: Refusal | None, names: Collection[str] = ()) -> dict[str, str]:
    """A refusal as sentences, by field. What is about none of `names` is under the empty name."""
    if not refusal:
        return {}
    start, *causes = _CAUSE.split(_SAID.get(refusal.code, refusal.detail))
    found = {"": _sentence(start)}
    for name, cause in zip(causes[::2], causes[1::2], strict=True):
        if name in names:
            found.setdefault(name, _sentence(cause))
        else:
            found[""] += f" {_sentence(f'{name}: {cause}')}"
    return found


def _sentence(text: str) -> str:
    return text and text[0].upper() + text[1:].removesuffix(".") + "."

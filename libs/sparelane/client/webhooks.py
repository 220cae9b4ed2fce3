"""Webhooks, as the merchant's own server receives them."""

from collections.abc import Mapping
from typing import TypeVar

import msgspec

from sparelane.client.errors import InvalidWebhook
from sparelane.client.models import FeedEvent

T = TypeVar("T", bound=msgspec.Struct)


def verify_webhook(body: bytes, headers: Mapping[str, str], *, secret: str) -> FeedEvent:
    """`body` is the request's own bytes, before any parsing. The same event can come again."""
    from standardwebhooks import Webhook, WebhookVerificationError

    webhook = Webhook(secret)
    try:
        webhook.verify(body, dict(headers.items()), json_parse=False)
        return msgspec.json.decode(body, type=FeedEvent)
    except (WebhookVerificationError, msgspec.DecodeError, UnicodeError) as error:
        raise InvalidWebhook(f"The webhook is not valid: {error}.") from None


def data_of(event: FeedEvent, kind: type[T]) -> T:
    """The object that an event is about, such as the Bill of `bill.collected`."""
    if event.type.partition(".")[0].replace("_", "") != kind.__name__.lower():
        raise ValueError(f"{event.type} is not about a {kind.__name__}.")
    return msgspec.convert(event.data, kind)

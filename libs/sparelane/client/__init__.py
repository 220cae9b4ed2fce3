"""The REST API for Python programs. docs/client.md shows it in use."""

from sparelane.client import models
from sparelane.client.call import Call
from sparelane.client.clients import AsyncClient, Client
from sparelane.client.errors import InvalidWebhook, Refused, SparelaneError, Unanswered
from sparelane.client.paging import AsyncPages, Pages
from sparelane.client.tries import Retries
from sparelane.client.webhooks import data_of, verify_webhook

__all__ = [
    "AsyncClient",
    "AsyncPages",
    "Call",
    "Client",
    "InvalidWebhook",
    "Pages",
    "Refused",
    "Retries",
    "SparelaneError",
    "Unanswered",
    "data_of",
    "models",
    "verify_webhook",
]

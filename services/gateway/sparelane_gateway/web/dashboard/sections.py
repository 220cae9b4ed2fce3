"""Every page of the dashboard. Importing a module adds its pages."""

from typing import Final

from sparelane_gateway.web.dashboard import (  # noqa: F401
    bills,
    customers,
    frame,
    keys,
    merchants,
    overview,
    payouts,
    refunds,
    settings,
    upload,
    webhooks,
)

SECTIONS: Final = (merchants.pages, frame.pages)

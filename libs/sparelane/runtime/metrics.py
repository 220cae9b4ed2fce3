"""The OpenTelemetry instruments. They do nothing until they are exported or scraped."""

from typing import Final, Literal

from opentelemetry import metrics

Measure = Literal[
    "webhooks", "impossible_transitions", "mismatches", "manual_corrections", "failed_calls"
]

METER: Final = metrics.get_meter("sparelane")

# With the name of the one attribute, beside `provider`, that divides each.
_COUNTED: Final[dict[Measure, tuple[str, str]]] = {
    "webhooks": ("delivery", "Providers' webhooks about known payments."),
    "impossible_transitions": ("kind", "Evidence against a finished payment that opened a case."),
    "mismatches": ("field", "Evidence with a wrong protected field that opened a case."),
    "manual_corrections": ("outcome", "Operators' corrections that were applied."),
    "failed_calls": ("cause", "Calls to a provider that got no usable answer."),
}
_COUNTERS: Final = {
    measure: METER.create_counter(f"sparelane.{measure}", description=description)
    for measure, (_, description) in _COUNTED.items()
}

RESOLUTION: Final = METER.create_histogram(
    "sparelane.resolution.duration",
    "s",
    "How long a payment stayed uncertain.",
    # From a quick webhook to a month.
    explicit_bucket_boundaries_advisory=[
        *(1, 10, 60, 180, 600, 1800),
        *(3600 * hours for hours in (1, 3, 6, 12, 24, 48, 96, 168, 336, 720)),
    ],
)

# The upper bounds of OpenTelemetry's conventions, thinned out, and on to a call's timeout.
_CALL_SECONDS: Final = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 10, 30)
HTTP_DURATION, RPC_DURATION, PROVIDER_DURATION = (
    METER.create_histogram(name, "s", of, explicit_bucket_boundaries_advisory=_CALL_SECONDS)
    for name, of in (
        ("http.server.request.duration", "HTTP requests to the gateway."),
        ("rpc.server.call.duration", "gRPC calls that the service answered."),
        ("sparelane.provider.call.duration", "Calls to a provider about a payment."),
    )
)


def add(measure: Measure, provider: str, label: str, count: int) -> None:
    _COUNTERS[measure].add(count, {"provider": provider, _COUNTED[measure][0]: label})

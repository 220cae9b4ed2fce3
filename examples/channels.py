"""Opens a channel to one of Sparelane's services."""

import json
import os
from pathlib import Path

import grpc

# Every write here has an idempotency key, so any call can be sent again.
_RETRIES = {
    "maxAttempts": 5,
    "initialBackoff": "0.2s",
    "maxBackoff": "5s",
    "backoffMultiplier": 2,
    "retryableStatusCodes": ["UNAVAILABLE", "RESOURCE_EXHAUSTED"],
}
_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "methodConfig": [{"name": [{}], "retryPolicy": _RETRIES}],
}


def open_channel(service: str, address: str, tls_dir: Path | None) -> grpc.Channel:
    """Without `tls_dir` it is plain, which only a service on loopback accepts."""
    options = [("grpc.service_config", json.dumps(_CONFIG)), ("grpc.enable_http_proxy", 0)]
    if tls_dir is None:
        return grpc.insecure_channel(address, options)
    files = ((tls_dir / name).read_bytes() for name in ("ca.crt", "tls.key", "tls.crt"))
    # A service's certificate has its bare name, whatever address leads to it.
    options.append(("grpc.default_authority", service))
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(*files), options)


def authorization() -> tuple[tuple[str, str]]:
    return (("authorization", f"Bearer {os.environ['KEY']}"),)

"""Signs checkouts and receipts with ES256, under a key that all replicas derive alike."""

from collections.abc import Mapping
from typing import Any, Final, Literal

import msgspec
from cryptography.hazmat.primitives.asymmetric import ec
from jwcrypto.common import JWException
from jwcrypto.jwk import JWK
from jwcrypto.jws import JWS

from sparelane.attempts.v1 import agents_pb2 as pb
from sparelane_attempts.agents.ap2.chain import Fault

Kind = Literal["checkout", "receipt"]

ISSUER: Final = "sparelane"


class Signer:
    def __init__(self, secret: bytes) -> None:
        # One bit less is always below the order of the curve.
        private = ec.derive_private_key(int.from_bytes(secret) >> 1, ec.SECP256R1())
        self._key = JWK.from_pyca(private)
        self._kid = self._key.thumbprint()

    def sign(self, kind: Kind, claims: Mapping[str, object]) -> str:
        token = JWS(msgspec.json.encode({"iss": ISSUER, **claims}))
        header = {"alg": "ES256", "kid": self._kid, "typ": f"{kind}+jwt"}
        token.add_signature(self._key, protected=header)
        return str(token.serialize(compact=True))

    def read(self, kind: Kind, text: str) -> dict[str, Any]:
        token = JWS()
        try:
            token.deserialize(text, self._key, "ES256")
        except (JWException, RecursionError):
            raise Fault("AP2_FORGED", f"Sparelane did not sign this {kind}") from None
        if token.jose_header.get("typ") != f"{kind}+jwt":
            raise Fault("AP2_FORGED", f"this is no {kind}")
        return msgspec.json.decode(token.payload, type=dict[str, Any])

    async def list_keys(self, request: pb.ListSigningKeysRequest) -> pb.SigningKeys:
        public = self._key.export_public(as_dict=True) | {"kid": self._kid}
        return pb.SigningKeys(keys=[pb.PublicKey(**public, use="sig", alg="ES256")])

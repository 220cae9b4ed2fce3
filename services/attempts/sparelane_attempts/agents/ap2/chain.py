"""Verifies a chain of SD-JWTs, each signed by the key that the one before it names.

The first may be an issuer's credential, which only names the payer's key. Each other has a mandate.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Final, NamedTuple

import msgspec
from jwcrypto.common import JWException, base64url_decode, base64url_encode
from jwcrypto.jwk import JWK
from jwcrypto.jws import InvalidJWSSignature
from sd_jwt.verifier import SDJWTVerifier

from sparelane_attempts.agents.agent import TrustedKey

HOPS_MAX: Final = 4
# Leaving out one of these lists' elements can only narrow what a mandate allows.
_MAY_WITHHOLD: Final = ("delegate_payload", "allowed", "acceptable_items")


class Fault(Exception):
    """Why AP2 gives no authority. The detail never quotes the mandate."""

    def __init__(self, reason: str, detail: str = "") -> None:
        self.reason = reason
        self.detail = detail


class Hop(NamedTuple):
    # The SD-JWT, with its disclosures.
    token: str
    signer: TrustedKey
    header: dict[str, Any]
    claims: dict[str, Any]
    # Empty in a credential.
    mandate: dict[str, Any]

    @property
    def identity(self) -> str:
        """The same whatever is disclosed, and for each of the two forms of an ECDSA signature."""
        return hash_of(self.token.partition("~")[0].split(".")[1])


def hash_of(text: str) -> str:
    return str(base64url_encode(hashlib.sha256(text.encode()).digest()))


def hash_of_last(chain: str) -> str:
    return hash_of(_tokens(chain)[-1])


def is_on_curve(key: TrustedKey) -> bool:
    with suppress(ValueError, JWException):
        return bool(_jwk(key).get_op_key("verify"))
    return False


def verify_chain(chain: str, trusted: Sequence[TrustedKey], *, aud: str, nonce: str) -> list[Hop]:
    if len(tokens := _tokens(chain)) > HOPS_MAX:
        raise Fault("AP2_MALFORMED", f"a chain has {HOPS_MAX} parts at most")
    hops = [_verify(tokens[0], trusted, may_be_credential=len(tokens) > 1)]
    if not any(_speaks_for_payer(hops[0], key) for key in trusted):
        raise Fault("AP2_FORGED", "no trusted issuer says that it is this payer's")
    for place, token in enumerate(tokens[1:], 2):
        before = hops[-1]
        hop = _verify(token, [_next_key(before)], may_be_credential=False)
        kind = "kb+sd-jwt" if place == len(tokens) else "kb+sd-jwt+kb"
        if hop.header.get("typ") != kind:
            raise Fault("AP2_MALFORMED", f"part {place} must have the `typ` {kind}")
        bound = {"sd_hash": before.token, "issuer_jwt_hash": before.token.partition("~")[0]}
        agree = [hop.claims[n] == hash_of(text) for n, text in bound.items() if n in hop.claims]
        if agree != [True]:
            raise Fault("AP2_FORGED", f"part {place} is not bound to the one before it")
        hops.append(hop)
    last = hops[-1].claims
    if len(hops) > 1 and (last.get("aud"), last.get("nonce"), "iat" in last) != (aud, nonce, True):
        raise Fault("AP2_MISMATCH", "it needs an `iat`, and the checkout's `aud` and `nonce`")
    return hops


def _speaks_for_payer(first: Hop, key: TrustedKey) -> bool:
    """An issuer signs for many payers, so its signature alone shows nothing."""
    if (key.x, key.y) != (first.signer.x, first.signer.y):
        return False
    if not key.vct:
        return bool(first.mandate)
    return (first.claims.get("vct"), first.claims.get(key.claim)) == (key.vct, key.value)


def _tokens(chain: str) -> list[str]:
    *earlier, last = chain.strip().split("~~")
    return [*(f"{each}~" for each in earlier), last]


def _jwk(key: TrustedKey) -> Any:
    """Only ES256 can be verified with such a key, whatever a header asks for."""
    return JWK(kty="EC", crv="P-256", x=key.x, y=key.y)


def _next_key(hop: Hop) -> TrustedKey:
    match (hop.mandate or hop.claims).get("cnf"):
        case {"jwk": {"kty": "EC", "crv": "P-256", "x": str(x), "y": str(y)}}:
            return TrustedKey(x=x, y=y)
    raise Fault("AP2_MALFORMED", "a credential or an open mandate needs a P-256 key in `cnf`")


def _verify(token: str, keys: Sequence[TrustedKey], *, may_be_credential: bool) -> Hop:
    try:
        signed, *disclosures, key_binding = token.split("~")
        header, payload = map(_decode, signed.split(".")[:2])
        signer, verifier = _signed_by(token, keys)
        withheld = _withheld(payload, disclosures)
        claims = verifier.get_verified_payload()
    # The libraries let whatever a bad token causes through.
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, JWException):
        raise Fault("AP2_MALFORMED", "it is no SD-JWT with SHA-256 digests") from None
    if not key_binding and may_be_credential and "delegate_payload" not in claims:
        # What it withholds is about the payer, and limits nothing.
        return Hop(token, signer, header, claims, {})
    if not withheld.issubset(_MAY_WITHHOLD):
        raise Fault("AP2_CONSTRAINT_UNKNOWN", "part of the mandate is not disclosed")
    match key_binding, claims:
        case "", {"delegate_payload": [dict(mandate)]} if mandate:
            return Hop(token, signer, header, claims, mandate)
    raise Fault("AP2_MALFORMED", "each SD-JWT must disclose one mandate, and end with `~`")


def _signed_by(token: str, keys: Sequence[TrustedKey]) -> tuple[TrustedKey, Any]:
    for key in keys:
        with suppress(InvalidJWSSignature):
            return key, SDJWTVerifier(token, lambda *_, key=key: _jwk(key))
    raise Fault("AP2_FORGED", "a signature does not verify")


def _withheld(payload: object, disclosures: list[str]) -> set[str]:
    """Where something is. The library drops it, and expands a repeated digest without end."""
    given = {hash_of(each): _decode(each) for each in disclosures}
    # A claim's disclosure is a salt, a name and a value. An element's has no name.
    parts = [payload, *({each[-2] if each[2:] else "": each[-1]} for each in given.values())]
    named = list(_digests(parts, ""))
    times = Counter(digest for digest, _ in named)
    if any(times[digest] != 1 for digest in (*times, *given)):
        raise Fault("AP2_FORGED", "a disclosure is not signed for, or is named twice")
    return {where for digest, where in named if digest not in given}


def _digests(value: object, where: str) -> Iterator[tuple[str, str]]:
    """Each with the name of the list that holds it, if it stands for an element of one."""
    if isinstance(value, list):
        for element in value:
            match element:
                case {"...": str(digest)}:
                    yield digest, where
                case _:
                    yield from _digests(element, "")
    elif isinstance(value, dict):
        yield from ((digest, "") for digest in value.get("_sd", ()))
        for name, inner in value.items():
            yield from _digests(inner, name)


def _decode(text: str) -> Any:
    return msgspec.json.decode(base64url_decode(text))

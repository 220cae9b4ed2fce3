"""The other side of AP2: a payer and an agent who sign mandates."""

import hashlib

from jwcrypto.common import base64url_encode
from jwcrypto.jwk import JWK
from sd_jwt.common import SDObj as Hidden
from sd_jwt.issuer import SDJWTIssuer

PAYER, AGENT, STRANGER = (JWK.generate(kty="EC", crv="P-256") for _ in range(3))


def public(key):
    return key.export_public(as_dict=True)


def digest(text):
    return base64url_encode(hashlib.sha256(text.encode()).digest())


def sign(mandate, key, typ="dc+sd-jwt", **claims):
    content = {"delegate_payload": [Hidden(mandate)], **claims}
    return SDJWTIssuer(content, key, extra_header_parameters={"typ": typ}).sd_jwt_issuance


def close(opened, mandate, checkout, key=AGENT, typ="kb+sd-jwt", **claims):
    """The chain `opened`, and after it a mandate that is bound to its last."""
    usual = {"iat": 1, "aud": checkout["aud"], "nonce": checkout["nonce"]}
    bound = {"sd_hash": digest(opened.rpartition("~~")[2])}
    return f"{opened}~{sign(mandate, key, typ, **usual | bound | claims)}"


def payment(checkout, **changes):
    return {
        "vct": "mandate.payment.1",
        "transaction_id": checkout["transaction_id"],
        "payee": checkout["payee"],
        "payment_amount": {"amount": checkout["amount_cents"], "currency": "AUD"},
        "payment_instrument": checkout["payment_instruments"][-1],
    } | changes


def closed_by_payer(checkout, key=PAYER, **changes):
    mandate = sign(payment(checkout, **changes), key)
    return {"payment_mandate": mandate, "checkout_jwt": checkout["checkout_jwt"]}


class Open:
    """The two open mandates that a payer signs in advance."""

    def __init__(self, checkout, *constraints, key=PAYER, shopping=(), **claims):
        cnf = {"jwk": public(AGENT)}
        account = {"id": checkout["item_id"], "title": "Account"}
        line = {"id": "1", "quantity": 1, "acceptable_items": [Hidden(account)]}
        shopping = [{"type": "checkout.line_items", "items": [line]}, *shopping]
        content = {"vct": "mandate.checkout.open.1", "constraints": shopping, "cnf": cnf}
        self.shopping = sign(content, key)
        link = {"type": "payment.reference", "conditional_transaction_id": digest(self.shopping)}
        content = {"vct": "mandate.payment.open.1", "constraints": [link, *constraints], "cnf": cnf}
        self.paying = sign(content | claims, key)

    def use(self, checkout, **binding):
        bought = {
            "vct": "mandate.checkout.1",
            "checkout_jwt": checkout["checkout_jwt"],
            "checkout_hash": checkout["transaction_id"],
        }
        return {
            "payment_mandate": close(self.paying, payment(checkout), checkout, **binding),
            "checkout_mandate": close(self.shopping, bought, checkout),
            "checkout_jwt": checkout["checkout_jwt"],
        }

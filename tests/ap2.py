"""The other side of AP2: a payer and an agent who sign mandates."""

import hashlib

from jwcrypto.common import base64url_encode
from jwcrypto.jwk import JWK
from sd_jwt.common import SDObj as Hidden
from sd_jwt.holder import SDJWTHolder
from sd_jwt.issuer import SDJWTIssuer

PAYER, AGENT, STRANGER, BANK = (JWK.generate(kty="EC", crv="P-256") for _ in range(4))


def public(key):
    return key.export_public(as_dict=True)


def digest(text):
    return base64url_encode(hashlib.sha256(text.encode()).digest())


def sign(mandate, key, typ="dc+sd-jwt", **claims):
    content = {"delegate_payload": [Hidden(mandate)], **claims}
    return SDJWTIssuer(content, key, extra_header_parameters={"typ": typ}).sd_jwt_issuance


def credential(credential_id, key=BANK, **claims):
    """An issuer's word for the payer's key, with the payer's name withheld."""
    content = {"vct": "com.emvco.dpc", Hidden("credential_id"): credential_id, Hidden("name"): "Jo"}
    issued = SDJWTIssuer(content | claims, key, holder_key=PAYER).sd_jwt_issuance
    (holder := SDJWTHolder(issued)).create_presentation({"credential_id": True})
    return holder.sd_jwt_presentation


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

    def __init__(self, checkout, *constraints, key=PAYER, shopping=(), vouched="", **claims):
        def signed(mandate):
            if vouched:
                return close(vouched, mandate, checkout, key, "kb+sd-jwt+kb")
            return sign(mandate, key)

        cnf = {"jwk": public(AGENT)}
        account = {"id": checkout["item_id"], "title": "Account"}
        line = {"id": "1", "quantity": 1, "acceptable_items": [Hidden(account)]}
        shopping = [{"type": "checkout.line_items", "items": [line]}, *shopping]
        content = {"vct": "mandate.checkout.open.1", "constraints": shopping, "cnf": cnf}
        self.shopping = signed(content)
        reference = digest(self.shopping.rpartition("~~")[2])
        link = {"type": "payment.reference", "conditional_transaction_id": reference}
        content = {"vct": "mandate.payment.open.1", "constraints": [link, *constraints], "cnf": cnf}
        self.paying = signed(content | claims)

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

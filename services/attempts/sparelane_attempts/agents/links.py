"""The link that decides a proposal. It is derived, so no table or event holds it."""

import hmac


class Links:
    def __init__(self, public_url: str, secret: bytes) -> None:
        self._public_url = public_url.rstrip("/")
        self._secret = secret

    def url(self, proposal_id: str) -> str:
        return f"{self._public_url}/approve/{self.token(proposal_id)}"

    def token(self, proposal_id: str) -> str:
        signature = hmac.digest(self._secret, proposal_id.encode(), "sha256")
        return f"{proposal_id}.{signature[:16].hex()}"

    def named_by(self, token: str) -> str:
        """A proposal's id. Empty if the token is not ours."""
        proposal_id = token.partition(".")[0]
        is_ours = hmac.compare_digest(token.encode(), self.token(proposal_id).encode())
        return proposal_id if is_ours else ""

"""What a call raises. No message holds a key, or anything that a terminal would act on."""

from sparelane.failure import Failure, printable


class SparelaneError(Failure):
    def __str__(self) -> str:
        return printable(str(self.args[0]))


class Refused(SparelaneError):
    """The answer was no, and nothing was done. Branch on `code`: `detail` is for people."""

    def __init__(self, message: str, status: int, code: str, detail: str) -> None:
        super().__init__(message, status, code, detail)
        self.status = status
        self.code = code
        self.detail = detail


class Unanswered(SparelaneError):
    """The call may or may not have been done. Making it again with `idempotency_key` is safe."""

    def __init__(self, message: str, idempotency_key: str | None) -> None:
        super().__init__(message, idempotency_key)
        self.idempotency_key = idempotency_key


class InvalidWebhook(SparelaneError):
    """It is not from Sparelane, has been changed, or is too old."""

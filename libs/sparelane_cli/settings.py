"""Turns a bad SPARELANE_* variable into a message."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError
from pydantic_settings import SettingsError

from sparelane_cli.errors import Failure


@contextmanager
def explaining_settings() -> Iterator[None]:
    """Names the variables at fault. Pydantic's own message would print their values."""
    try:
        yield
    except SettingsError as error:
        raise Failure(f"A SPARELANE_* variable cannot be read: {error}") from None
    except ValidationError as error:
        if not error.title.endswith("Settings"):
            raise
        lines = []
        for problem in error.errors():
            field = str(problem["loc"][0]).upper() if problem["loc"] else "*"
            kind = problem["type"].replace("_", " ")
            fault = "is not set" if kind == "missing" else f"is not valid ({kind})"
            lines.append(f"SPARELANE_{field} {fault}.")
        raise Failure("\n".join(lines)) from None

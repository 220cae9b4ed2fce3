"""`sparelane mailbox`: the mail that a local stack has sent."""

from pathlib import Path

import msgspec

from sparelane_cli.errors import Failure
from sparelane_cli.stack.mailbox import MAILDIR, read_mail
from sparelane_cli.text import print_columns, print_json, printable


def print_mailbox(data: Path, *, to: str | None, as_json: bool) -> None:
    """Lists all mail, or shows one address's in full. The stack need not be running."""
    if not (maildir := data / MAILDIR).is_dir():
        raise Failure(f"There is no mailbox in {data}. Start one with: sparelane dev --data {data}")
    mails = list(read_mail(maildir, to))
    if as_json:
        print_json({"mail": msgspec.to_builtins(mails)})
    elif not mails:
        print("No mail.")
    elif to is None:
        print_columns([("DATE", "TO", "SUBJECT"), *((m.date, m.to, m.subject) for m in mails)])
    else:
        for mail in mails:
            print_columns(
                [("Date:", mail.date), ("From:", mail.sender), ("Subject:", mail.subject)]
            )
            print("", *map(printable, mail.text.splitlines()), "", sep="\n")

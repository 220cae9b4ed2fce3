"""Tells a waiting person what is going on. Standard output is kept for the result."""

import sys

from sparelane_cli.text import printable


def say(text: str) -> None:
    """Control characters are spelled out: the text may quote a file, or a server's answer."""
    print(*map(printable, text.split("\n")), sep="\n", file=sys.stderr, flush=True)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

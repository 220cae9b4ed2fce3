"""Tells a waiting person what is going on. Standard output is kept for the result."""

import sys


def say(text: str) -> None:
    """Control characters are spelled out: the text may quote a file, or a server's answer."""
    shown = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    print(shown, file=sys.stderr, flush=True)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

"""Tells a waiting person what is going on. Standard output is kept for the result."""

import sys


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

"""Tells a waiting person what is going on. Standard output is kept for the result."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from sparelane.words import count
from sparelane_cli.text import printable

__all__ = ["count", "progress_bar", "say"]


def say(text: str) -> None:
    """Control characters are spelled out: the text may quote a file, or a server's answer."""
    print(*map(printable, text.split("\n")), sep="\n", file=sys.stderr, flush=True)


@contextmanager
def progress_bar(title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function that counts steps done. Only a terminal sees the bar."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        yield partial(bar.advance, bar.add_task(title, total=total))

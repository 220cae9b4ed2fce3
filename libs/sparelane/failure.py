"""A fault that the user can mend."""


class Failure(Exception):
    """Its message is shown as it is, with no traceback. A command then exits with 1."""


def printable(text: str) -> str:
    """Spells out each character that a terminal would act on or hide."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)

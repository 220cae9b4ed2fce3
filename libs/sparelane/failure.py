"""A fault that the user can mend."""


class Failure(Exception):
    """Its message is shown as it is, with no traceback. A command then exits with 1."""

"""The error that a command reports to its user."""


class Failure(Exception):
    """Its message goes to standard error, with no traceback, and the command exits with 1."""

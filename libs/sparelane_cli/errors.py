"""The error that a command reports to its user."""

from sparelane.failure import Failure

__all__ = ["Failure"]

"""A stand-in payment provider that keeps its own books."""

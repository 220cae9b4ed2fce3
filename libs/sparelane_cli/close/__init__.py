"""`sparelane close`."""

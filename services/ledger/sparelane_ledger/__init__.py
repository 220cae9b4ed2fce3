"""Collections, double-entry books, balances and reservations."""

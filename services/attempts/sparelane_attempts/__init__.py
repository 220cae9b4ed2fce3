"""Money in: mandates, attempts and the retry policy."""

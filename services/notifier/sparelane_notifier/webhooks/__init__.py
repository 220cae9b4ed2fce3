"""What merchants are told: the event feed, and the same events as Standard Webhooks."""

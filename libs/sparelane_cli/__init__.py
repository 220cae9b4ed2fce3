"""The `sparelane` command."""

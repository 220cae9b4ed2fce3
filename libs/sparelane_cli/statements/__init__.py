"""The commands for bank statements."""

"""Imports bank statements, and matches their lines to what is expected at the bank."""

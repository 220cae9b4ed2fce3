"""Reads bank statements as a stream. `read.read_statement` is the way in."""

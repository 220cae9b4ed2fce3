"""Bank files: BECS debits and credits that a person takes to the bank as ABA files."""

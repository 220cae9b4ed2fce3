"""`bench faults`: real faults on real processes, under load."""

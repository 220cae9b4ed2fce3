"""Runs the real services on real PostgreSQL, with one seed deciding everything else."""

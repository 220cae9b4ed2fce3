"""Benchmarks. Each runs on a private stack, beside a baseline, and ends with the audit."""

"""Tests in a browser, which all share one stack."""

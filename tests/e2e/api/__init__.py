"""The edge: these tests share one stack."""

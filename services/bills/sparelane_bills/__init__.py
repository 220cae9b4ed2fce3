"""Customers, bills and the one scheduler of charges."""

"""Importing files of bills, customers, mandates and payments made elsewhere."""

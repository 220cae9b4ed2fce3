"""The commands that import bills, customers, mandates and payments made elsewhere."""

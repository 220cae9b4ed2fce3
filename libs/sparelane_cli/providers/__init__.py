"""`sparelane providers`: tries a test account with no stack."""

"""Money out: payouts to merchants and refunds to payers."""

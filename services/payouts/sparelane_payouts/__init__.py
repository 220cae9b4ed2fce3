"""Money out: one payout per merchant per banking day."""

"""`sparelane demo`: a month of bills, or a file of them, from submission to reconciled payout."""

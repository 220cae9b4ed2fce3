"""GoCardless's wire format. A sandbox token stands for a mandate's id."""

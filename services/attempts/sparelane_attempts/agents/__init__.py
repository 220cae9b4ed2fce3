"""Agents that pay bills for a payer: delegation, proposals and budgets."""

"""The record of each notice to a payer."""

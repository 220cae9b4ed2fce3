"""Cells, amounts and dates as people and banks write them."""

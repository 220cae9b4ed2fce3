"""The operator's tools for what faults leave behind."""

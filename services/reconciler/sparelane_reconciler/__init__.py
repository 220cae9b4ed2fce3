"""Look-ups, the settlement report, timelines and cases."""

"""The production manifests, run as processes."""

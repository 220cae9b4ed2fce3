"""What every adapter must get right. `adapters.py` says who takes part."""

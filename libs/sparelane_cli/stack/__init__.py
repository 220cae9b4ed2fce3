"""A private Sparelane on loopback: what `dev`, `demo`, `bench` and the tests run.

`stack.run_stack` starts one, and `ready.read_ready` finds one that is running.
"""

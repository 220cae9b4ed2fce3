from hypothesis import settings

# The same examples on every run, so that a failure can be repeated.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=300, database=None
)
settings.load_profile("seeded")

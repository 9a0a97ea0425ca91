"""A soak test of the nightly flow. `python -m benchmarks.soak --help` describes it."""

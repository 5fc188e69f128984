"""The benchmarks. Run one from the checkout's root: `python -m benchmarks.compare`."""

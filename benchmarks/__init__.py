"""Times incluster and the fastest peer library, and reports the ratio. Run `python -m benchmarks --help`."""

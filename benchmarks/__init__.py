"""Timings and quality figures beside the peers: `python -m benchmarks --help`."""

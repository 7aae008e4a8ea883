"""Benchmarks against the fastest alternatives. Run ``python -m benchmarks --help``."""

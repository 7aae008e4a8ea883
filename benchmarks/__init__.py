"""Benchmarks against the fastest alternatives. Run ``python -m benchmarks --help``."""

import os

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the memory profiler logs each start and stop

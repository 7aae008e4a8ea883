"""SIMD types for numba, and the launcher of CPU kernels."""

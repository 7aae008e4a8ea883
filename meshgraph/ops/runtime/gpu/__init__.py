"""Memory access for Triton, and the launcher of GPU kernels."""

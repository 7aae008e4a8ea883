"""CPU kernels, and the small vector language on top of numba that they are written in."""

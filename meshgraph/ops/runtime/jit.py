"""The decorator for plain numba functions: one thread, on NumPy arrays.

Importing this module loads numba, which is slow, so nothing that ``meshgraph.nn`` or
``meshgraph.graphs`` imports may import it at the top of a file. Kernels that run on tensors and on
PyTorch's threads use :mod:`meshgraph.ops.runtime.cpu.kernel` instead.
"""

import numba

jit = numba.njit(cache=True, error_model="numpy")
"""Compiles a function on its first call, and caches the code on disk for later processes.

Division by zero gives infinity or NaN, as in NumPy, and indices are not checked. Numba notices
edits to the function's own file only: after editing a helper, touch the files that call it.
"""

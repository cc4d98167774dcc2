"""Two routines of SciPy's LAPACK, called so that they release the GIL, which its wrappers hold."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from numba.extending import get_cython_function_address

from nearkin._utils.typing import Floats


def cholesky_in_place(matrix: Floats) -> None:
    """Write the Cholesky factor over the lower triangle of a square matrix in Fortran order."""
    _call("dpotrf", [b"L"], matrix)


def invert_lower_in_place(matrix: Floats) -> None:
    """Write its inverse over the lower triangle of a square matrix in Fortran order."""
    _call("dtrtri", [b"L", b"N"], matrix)


def _call(name: str, options: list[bytes], matrix: Floats) -> None:
    square, flags = matrix.shape == (len(matrix),) * 2, matrix.flags
    if not (square and matrix.dtype == np.float64 and flags.f_contiguous and flags.writeable):
        raise ValueError(f"{name} takes a square, writable float64 matrix in Fortran order.")
    size, stride, info = (ctypes.c_int(value) for value in (len(matrix), len(matrix) or 1, 0))
    arguments = ctypes.byref(size), matrix.ctypes.data, ctypes.byref(stride), ctypes.byref(info)
    _routine(name, len(options) + len(arguments))(*options, *arguments)
    if info.value:
        raise np.linalg.LinAlgError(f"{name} failed at row {info.value} of {len(matrix)}.")


@cache
def _routine(name: str, n_arguments: int) -> Callable[..., None]:
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)

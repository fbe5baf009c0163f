"""Decorators that compile functions with numba on first use.

Compiled code is cached beside the source or, failing that, in the user's cache directory. Numba detects
changes only to a kernel's own file, so delete the cache after editing a `jit_helper` function or a constant
in another file.
"""

import logging
from collections.abc import Callable
from functools import cache, cached_property, update_wrapper
from pickle import UnpicklingError
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

# "nnan" and "ninf" are omitted: missing features and diverged subsets are detected by comparisons that must
# be false for NaN.
_NUMBA_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "arcp", "nsz"},
    "no_cfunc_wrapper": True,
}
_cached_kernels: list[Any] = []
"""Kernels whose disk cache has not been invalidated by this process."""


def jit_releasing_gil[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a long-running function. It releases the GIL, so other threads run concurrently."""
    return cast(Function, _LazyKernel(function, cache=True, nogil=True))


def jit_holding_gil[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that runs for microseconds. It holds the GIL, since reacquiring it takes longer."""
    return cast(Function, _LazyKernel(function, cache=True))


def jit_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call. It is cached as part of each caller."""
    return cast(Function, _LazyKernel(function, no_cpython_wrapper=True))


def ensure_contiguous[Scalar: np.generic](array: NDArray[Scalar]) -> NDArray[Scalar]:
    """Return `array` in the aligned, writable, C-contiguous layout for which kernels are compiled.

    It is copied only if necessary. `np.require` is equivalent but slower.
    """
    return array if array.flags.carray else array.copy()


class _LazyKernel:
    """A function that is compiled on first use, so that commands without kernels do not import numba."""

    def __init__(self, function: Callable[..., Any], **options: bool) -> None:
        self._function, self._options = function, _NUMBA_OPTIONS | options
        update_wrapper(self, function)

    def __call__(self, *arguments: object) -> object:
        try:
            return self._compiled(*arguments)
        except EOFError, UnpicklingError:
            # Numba does not fsync its cache, so a power failure can leave a truncated file.
            if not _cached_kernels:
                raise
            while _cached_kernels:
                _cached_kernels.pop().recompile()
            return self(*arguments)

    @property
    def _numba_type_(self) -> object:
        """The type that numba looks up when a kernel calls this object."""
        return self._compiled._numba_type_

    @cached_property
    def _compiled(self) -> Any:
        import numba

        # Numba's type stubs do not list every option of njit.
        njit: Any = numba.njit
        try:
            _cached_kernels.append(dispatcher := njit(**self._options)(self._function))
            return dispatcher
        except RuntimeError:
            _warn_cache_unavailable()
            return njit(**self._options | {"cache": False})(self._function)


@cache
def _warn_cache_unavailable() -> None:
    logging.getLogger(__name__).warning(
        "the analysis is compiled at every start: set NUMBA_CACHE_DIR to a writable directory"
    )

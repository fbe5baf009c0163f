"""Complex arithmetic for numba kernels.

From Python 3.14, numba's `*` with a complex operand recovers infinities from NaN products. That branch
prevents vectorisation and makes a loop about 8 times slower, so loops multiply with these functions.
"""

import math

import numpy as np

from lambwatch.models.array_types import Complexes
from lambwatch.models.jit import jit_helper


@jit_helper
def multiply_complex(a: complex, b: complex) -> complex:
    """Return a b, for finite values."""
    return complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


@jit_helper
def multiply_conjugate(a: complex, b: complex) -> complex:
    """Return a conj(b), for finite values."""
    return complex(a.real * b.real + a.imag * b.imag, a.imag * b.real - a.real * b.imag)


@jit_helper
def scale_complex(value: complex, factor: float) -> complex:
    """Return `value` times the real `factor`."""
    return complex(value.real * factor, value.imag * factor)


@jit_helper
def compute_abs_squared(value: complex) -> float:
    """Return |value|^2 in double precision, whatever the precision of `value`."""
    real, imag = 1.0 * value.real, 1.0 * value.imag
    return real * real + imag * imag


@jit_helper
def compute_phasor(radians: float) -> complex:
    """Return exp(i radians)."""
    return complex(math.cos(radians), math.sin(radians))


@jit_helper
def compute_phasor_ramp(start_radians: float, step_radians: float, count: int) -> Complexes:
    """Return exp(i (start_radians + n step_radians)) for n below `count`, with an error of about n 1e-16."""
    phasors = np.empty(count, np.complex128)
    phasor, rotation = compute_phasor(start_radians), compute_phasor(step_radians)
    for n in range(count):
        phasors[n], phasor = phasor, multiply_complex(phasor, rotation)
    return phasors


@jit_helper
def compute_inner_product(a: Complexes, b: Complexes) -> complex:
    """Return sum(a conj(b)) for one-dimensional arrays, over the length of `a`."""
    total = 0j
    for t in range(len(a)):
        total += multiply_conjugate(a[t], b[t])
    return total


@jit_helper
def compute_energy(values: Complexes) -> float:
    """Return sum(|values|^2) for a one-dimensional array."""
    total = 0.0
    for t in range(len(values)):
        total += compute_abs_squared(values[t])
    return total

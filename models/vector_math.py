"""Elementary functions for numba loops. Calls to the C library's versions prevent SIMD vectorisation."""

import math

import numpy as np

from lambwatch.models.jit import jit_helper

# The result is a normal double for arguments of at most this magnitude.
_MAX_EXP_ARGUMENT = 708.0
_LOG_2 = math.log(2)
_MANTISSA_BITS = 52
# Adding this to an integer k puts the biased exponent of 2^k in the lowest bits of the double.
_EXPONENT_OFFSET = 2.0**_MANTISSA_BITS + 1023
# The Chebyshev-economised Taylor series of exp(r) on |r| <= log(2) / 2, exact to the rounding error.
_EXP_COEFFICIENTS = (
    1.0,
    1.0,
    0.5000000000000019,
    0.16666666666666702,
    0.04166666666648808,
    0.008333333333309526,
    0.0013888888952318045,
    0.00019841269909219843,
    2.480148547921643e-05,
    2.755722495611072e-06,
    2.7632640675430235e-07,
    2.5114870219497466e-08,
)
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@jit_helper
def compute_exp(x: float) -> float:
    """Return exp(x) for x <= 708, with a relative error below 3e-16 (1 + |x|). x below -708 counts as -708.

    With x = k log(2) + r for an integer k, exp(x) = 2^k exp(r), and 2^k is assembled from its exponent bits.
    """
    x = -_MAX_EXP_ARGUMENT if x < -_MAX_EXP_ARGUMENT else x
    k = np.rint(x * (1 / _LOG_2))
    r, c = x - k * _LOG_2, _EXP_COEFFICIENTS
    # Separate even and odd terms halve the length of the dependency chain.
    s = r * r
    even = c[0] + s * (c[2] + s * (c[4] + s * (c[6] + s * (c[8] + s * c[10]))))
    odd = c[1] + s * (c[3] + s * (c[5] + s * (c[7] + s * (c[9] + s * c[11]))))
    power_of_two = np.int64(np.float64(k + _EXPONENT_OFFSET).view(np.int64) << _MANTISSA_BITS).view(
        np.float64
    )
    return float((even + r * odd) * power_of_two)


@jit_helper
def compute_log(x: float) -> float:
    """Return log(x) for a positive normal x, to a relative error of 1e-15. NaN and infinity pass through.

    With x = 2^k m and m within a factor sqrt(2) of 1, log(x) = k log(2) + 2 atanh((m - 1) / (m + 1)).
    """
    bits = np.float64(x).view(np.int64)
    k = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    m = np.int64(bits - (k << _MANTISSA_BITS)).view(np.float64)
    r = (m - 1) / (m + 1)
    s = r * r
    tail = 1 / 11 + s * (1 / 13 + s * (1 / 15 + s * (1 / 17 + s * (1 / 19))))
    series = 1 + s * (1 / 3 + s * (1 / 5 + s * (1 / 7 + s * (1 / 9 + s * tail))))
    return float(np.int32(k) * _LOG_2 + 2 * r * series) if x < math.inf else x

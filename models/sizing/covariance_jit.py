"""The numba kernel that evaluates `CurveKernel`, whose module states the model."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lambwatch.models.array_types import Floats, Ints
from lambwatch.models.gp.kernels import compute_matern52_jit
from lambwatch.models.jit import jit_helper, jit_holding_gil

MONITORED_SOURCE = -1
"""The source index of the monitored specimen."""

# The first axis of the variances. The two terms of the covariance function have the first two indices.
_DEVIATION, _COMMON, _SCATTER, _SLOPE = range(4)


@jit_holding_gil
def compute_covariances(
    kernels: NDArray[np.void],
    a_size: Floats,
    a_load: Floats,
    a_source: Ints,
    b_size: Floats,
    b_load: Floats,
    b_source: Ints,
    source_count: int,
) -> tuple[Floats, Floats]:
    """Evaluate k `kernels`, which are records with the fields of `CurveKernel`, on the points a and b.

    Returns the noise-free covariances (k, len(a), len(b)), and the fields of `PointVariances` at b,
    (4, k, len(b)).
    """
    covariances = np.zeros((len(kernels), len(a_size), len(b_size)))
    variances = np.zeros((4, len(kernels), len(b_size)))
    has_loads = False
    for loads in (a_load, b_load):
        for load in loads:
            has_loads |= load != 0
    for k in range(len(kernels)):
        kernel, covariance = kernels[k], covariances[k]
        slope_variance, offset_variance = kernel.slope**2, kernel.offset**2
        for term in range(2 if source_count else 1):
            is_common = term == _COMMON
            length = kernel.length if is_common else kernel.deviation_length
            weight, rate = 1 / _compute_midrange_variance(length), 1 / length
            x, x_anchor, x_gain = _transform_points(kernel, a_size, a_source, source_count, is_common, rate)
            y, y_anchor, y_gain = _transform_points(kernel, b_size, b_source, source_count, is_common, rate)
            for i in range(len(x)):
                position, anchor, gain, source = x[i], x_anchor[i], x_gain[i], a_source[i]
                for j in range(len(y) if gain else 0):
                    anchored = compute_matern52_jit(abs(position - y[j]) * rate) - anchor - y_anchor[j]
                    value = anchored * weight + slope_variance * position * y[j] + offset_variance
                    covariance[i, j] += gain * y_gain[j] * value * (is_common | (source == b_source[j]))
            for j in range(len(y)):
                value = (1 - 2 * y_anchor[j]) * weight + slope_variance * y[j] ** 2 + offset_variance
                variances[term, k, j] = y_gain[j] ** 2 * value
        rate = 1 / kernel.load_length
        for i in range(len(a_load) if has_loads else 0):
            load = a_load[i]
            for j in range(len(b_load)):
                covariance[i, j] *= compute_matern52_jit(abs(load - b_load[j]) * rate)

        length = min(kernel.length, kernel.deviation_length)
        slope_variance += 5 / 3 / length**2 / _compute_midrange_variance(length)
        for j in range(len(b_size)):
            scatter_variance = kernel.source_scatter**2
            if b_source[j] == MONITORED_SOURCE:
                # The contact of the crack faces varies between inspections, so the scatter grows with size.
                scatter_variance = kernel.monitored_scatter**2 * (
                    min(2 * b_size[j], 1.0) ** 2 + offset_variance
                )
            variances[_SCATTER, k, j] = kernel.amplitude**2 * scatter_variance
            variances[_SLOPE, k, j] = kernel.amplitude**2 * slope_variance
    return covariances, variances


@jit_helper
def _transform_points(
    kernel: Any, size: Floats, source: Ints, source_count: int, is_common: bool, rate: float
) -> tuple[Floats, Floats, Floats]:
    """Return the position, anchor and gain of each point in the common term or in the deviation term.

    For a unit Matern process g with the inverse length scale `rate`, the covariance of g(x) - g(0) and
    g(y) - g(0) is k(|x - y|) - anchor(x) - anchor(y).
    """
    result = np.empty((3, len(size)))
    position, anchor, gain, onset = result[0], result[1], result[2], kernel.onset
    for i in range(len(size)):
        position[i], gain[i], is_monitored = size[i], kernel.amplitude, source[i] == MONITORED_SOURCE
        if is_common:
            if is_monitored:
                position[i] = kernel.warp * size[i] ** kernel.warp_power
                gain[i] *= kernel.rho
        elif source_count > (0 if is_monitored else 1):
            gain[i] *= kernel.deviation_amplitude
        elif not is_monitored:
            # A single source cannot be distinguished from the common curve.
            gain[i] = 0.0
    # This hyperbola is quadratic below `onset`, and keeps 0 and 1 fixed.
    scale = 1 / (math.sqrt(1 + onset**2) - onset)
    for i in range(len(size)):
        position[i] = (math.sqrt(position[i] ** 2 + onset**2) - onset) * scale
        anchor[i] = compute_matern52_jit(position[i] * rate) - 0.5
    return position, anchor, gain


@jit_helper
def _compute_midrange_variance(length: float) -> float:
    """Return the variance of g(0.5) - g(0) for a unit Matern process g, which normalises each term."""
    return 2 - 2 * compute_matern52_jit(0.5 / length)

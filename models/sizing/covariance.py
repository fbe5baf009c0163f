"""The multi-source Gaussian process prior on a feature as a function of size a and load.

    source g:            f_g(a, load) = common(a, load) + deviation_g(a, load)
    monitored specimen:  f(a, load) = rho common(warp a^warp_power, load) + deviation(a, load)

Each term is a straight line plus a Matern 5/2 process in a, both conditioned to be 0 at a = 0, times a Matern
5/2 kernel in load. All deviations have the same prior, so reference specimens show how far a new specimen may
lie from the common curve.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, NotRequired, Self, TypedDict, cast

import numpy as np

from lambwatch.models.array_types import Bools, Floats, Ints
from lambwatch.models.sizing.base import LoadRange, normalize_load
from lambwatch.models.sizing.covariance_jit import MONITORED_SOURCE, compute_covariances
from lambwatch.models.sizing.training_data import TrainingExample

# The minimum variance of a row as a fraction of the largest, which keeps the factorisation stable.
_RELATIVE_JITTER = 1e-9


@dataclass(frozen=True, eq=False)
class CurvePoints:
    """The kernel's inputs: normalised `size` and `load`, and the `source` index. Each has shape (n,)."""

    size: Floats
    load: Floats
    source: Ints

    @classmethod
    def from_examples(
        cls, examples: Sequence[TrainingExample], size_scale: float, load_range: LoadRange
    ) -> Self:
        """Divide the sizes by `size_scale`, normalise the loads, and number the sources in order of name."""
        names = sorted({example.source for example in examples if example.source is not None})
        return cls(
            np.array([example.size for example in examples]) / size_scale,
            np.array([normalize_load(example.reading.load_kn, load_range) for example in examples]),
            np.array(
                [
                    MONITORED_SOURCE if example.source is None else names.index(example.source)
                    for example in examples
                ]
            ),
        )

    @classmethod
    def from_sizes(cls, sizes: Floats, load: float) -> Self:
        """Return points of the monitored specimen at normalised `sizes` (n,) and one normalised `load`."""
        return cls(sizes, np.full(len(sizes), load), np.full(len(sizes), MONITORED_SOURCE))

    @cached_property
    def is_monitored(self) -> Bools:
        """Whether each point belongs to the monitored specimen, (n,)."""
        return cast(Bools, self.source == MONITORED_SOURCE)

    @cached_property
    def source_count(self) -> int:
        """The number of sources, excluding the monitored specimen."""
        return len(set(self.source.tolist()) - {MONITORED_SOURCE})


class PointVariances(NamedTuple):
    """The prior variances at n points. Each field has shape (n,), or (k, n) for k kernels.

    Attributes:
        deviation: The variance of the point's deviation.
        common: The variance that the common curve contributes.
        scatter: The variance between inspections.
        slope: The variance of d(feature) / d(size), which converts label error to feature error.
    """

    deviation: Floats
    common: Floats
    scatter: Floats
    slope: Floats


class StoredCurveKernel(TypedDict):
    """The stored format of a `CurveKernel`. These keys must never change."""

    amplitude: float
    length: float
    stray_length: float
    stray: float
    slope: float
    own_scatter: float
    low_scatter: float
    load_length: float
    offset: float
    rho: float
    warp: float
    warp_power: float
    onset: NotRequired[float]


_STORED_KEYS = {
    "deviation_length": "stray_length",
    "deviation_amplitude": "stray",
    "monitored_scatter": "own_scatter",
    "source_scatter": "low_scatter",
}
_FIELD_NAMES = {key: name for name, key in _STORED_KEYS.items()}


@dataclass(frozen=True)
class CurveKernel:
    """The covariance function of the prior. Length scales are fractions of the calibrated range.

    Attributes:
        amplitude: The standard deviation (sd) of the common curve. Every other sd is relative to it.
        length: The length scale of the common curve.
        deviation_length: The length scale of a deviation.
        deviation_amplitude: The sd of a deviation.
        slope: The sd of the straight line's slope.
        monitored_scatter: The sd between inspections of the monitored specimen. Replicate scans do not
            reduce it.
        source_scatter: The same for the sources.
        load_length: The length scale in load.
        offset: The sd of a feature of the undamaged structure.
        rho: The gain from the common curve to the monitored specimen.
        warp, warp_power: A size a of the monitored specimen corresponds to warp * a^warp_power in the
            sources, because a coarse mesh displaces the crack tip.
        onset: The features grow as size^2 below this size, as scattering from a short crack does.
    """

    amplitude: float = 1.0
    length: float = 0.7
    deviation_length: float = 0.5
    deviation_amplitude: float = 0.5
    slope: float = 0.5
    monitored_scatter: float = 0.02
    source_scatter: float = 0.03
    load_length: float = 3.0
    offset: float = 1e-3
    rho: float = 1.0
    warp: float = 1.0
    warp_power: float = 1.0
    onset: float = 0.0

    @classmethod
    def from_dict(cls, data: StoredCurveKernel) -> Self:
        """Load a kernel from its stored format."""
        values: dict[str, Any] = {_FIELD_NAMES.get(key, key): value for key, value in data.items()}
        return cls(**values)

    def to_dict(self) -> StoredCurveKernel:
        """Return the kernel in its stored format."""
        return cast(
            StoredCurveKernel, {_STORED_KEYS.get(name, name): value for name, value in asdict(self).items()}
        )

    @cached_property
    def parameters(self) -> Floats:
        """The fields in the order of `KERNEL_FIELDS`, (1, fields)."""
        return np.array([[getattr(self, name) for name in KERNEL_FIELDS]], float)

    def compute_moments(
        self, a: CurvePoints, b: CurvePoints, source_count: int
    ) -> tuple[Floats, PointVariances]:
        """Return `compute_covariance` of the same arguments, and the variances at `b`."""
        covariances, variances = _evaluate_kernels(self.parameters, a, b, source_count)
        return covariances[0], PointVariances(*variances[:, 0])

    def compute_covariance(self, a: CurvePoints, b: CurvePoints, source_count: int) -> Floats:
        """Return the noise-free covariance (len(a), len(b)) in a model with `source_count` sources."""
        return self.compute_moments(a, b, source_count)[0]

    def compute_monitored_variance(self, sizes: Floats, source_count: int) -> tuple[Floats, Floats]:
        """Return the monitored specimen's prior variance at `sizes`, and the part due to its deviation."""
        no_points, points = CurvePoints.from_sizes(sizes[:0], 0.0), CurvePoints.from_sizes(sizes, 0.0)
        variances = self.compute_moments(no_points, points, source_count)[1]
        return variances.deviation + variances.common, variances.deviation


KERNEL_FIELDS = tuple(field.name for field in fields(CurveKernel))
_KERNEL_RECORD = np.dtype([(name, float) for name in KERNEL_FIELDS])


def compute_observed_covariances(
    parameters: Floats, points: CurvePoints, noise: Floats, size_sd: Floats
) -> Floats:
    """Return the covariances (k, n, n) of rows with variances `noise` and label errors `size_sd` (n,).

    `parameters` (k, fields) holds `CurveKernel.parameters` of k kernels.
    """
    covariances, (deviation, common, scatter, slope) = _evaluate_kernels(
        parameters, points, points, points.source_count
    )
    jitter = _RELATIVE_JITTER * (deviation + common).max(axis=1, keepdims=True)
    diagonals = covariances.reshape(len(parameters), -1)[:, :: len(noise) + 1]
    diagonals += noise + scatter + slope * size_sd**2 + jitter
    return covariances


def _evaluate_kernels(
    parameters: Floats, a: CurvePoints, b: CurvePoints, source_count: int
) -> tuple[Floats, Floats]:
    kernels = np.frombuffer(parameters, _KERNEL_RECORD)
    return compute_covariances(kernels, a.size, a.load, a.source, b.size, b.load, b.source, source_count)

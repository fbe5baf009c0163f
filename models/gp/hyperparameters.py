"""The hyperparameters of the two-level model, in the units of the data."""

from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from lambwatch.models.array_types import Floats
from lambwatch.models.errors import DataError
from lambwatch.models.gp.kernels import KernelName, check_kernel_name
from lambwatch.models.gp.validation import MAX_VARIANCE, check_model_size, check_range, to_float_array

_POSITIVE_FIELDS = ("low_length", "delta_length", "low_noise", "high_noise")


@dataclass(frozen=True, eq=False, kw_only=True)
class Hyperparameters:
    """The hyperparameters of a `MultiFidelityGP`. Use `create` to build them from scalars.

        low(x)  = low_mean + f(x)                                f     ~ GP(0, low_variance k)
        high(x) = high_mean + rho f(x) + delta(x) + b + c m(x)   delta ~ GP(0, delta_variance k)

    b ~ N(0, offset_variance) is an unknown offset. c ~ N(0, rho_variance) is the error in rho, and multiplies
    m, the mean of f given the low-fidelity data. The noises are variances of one observation. With both means
    and both of those variances at zero, this is the paper's eq. 2.

    `unresolved_variance`, 0 by default, is the part of `high_noise` that may be short-range variation of the
    function. It is added to the predicted variance, and affects neither the mean nor the likelihood.

    The length scales have shape (paths, d), and the other arrays (paths,).
    """

    kernel: KernelName
    rho: Floats
    low_variance: Floats
    low_length: Floats
    low_noise: Floats
    delta_variance: Floats
    delta_length: Floats
    high_noise: Floats
    low_mean: Floats
    high_mean: Floats
    offset_variance: Floats
    rho_variance: Floats
    unresolved_variance: Floats = field(default_factory=lambda: np.zeros(()))

    def __post_init__(self) -> None:
        check_kernel_name(self.kernel)
        if to_float_array("low_length", self.low_length).ndim != 2:
            raise DataError("low_length must have shape (paths, dimensions)")
        check_model_size(self.dimensions, self.paths)
        for name in self.get_array_names():
            array = to_float_array(name, getattr(self, name)).copy()
            expected_shape = _get_field_shape(name, self.paths, self.dimensions)
            if name == "unresolved_variance" and array.ndim == 0:
                array = np.full(expected_shape, array)
            if array.shape != expected_shape:
                raise DataError(f"{name} has shape {array.shape}, not {expected_shape}")
            check_range(name, array, MAX_VARIANCE)
            if name in _POSITIVE_FIELDS and (array <= 0).any():
                raise DataError(f"{name} must be positive, not {array.min():g}")
            if name.endswith("variance") and (array < 0).any():
                raise DataError(f"{name} must be at least 0, not {array.min():g}")
            # Models share these arrays with their callers and with each other.
            array.flags.writeable = False
            object.__setattr__(self, name, array)

    @classmethod
    def create(
        cls, *, paths: int = 1, dimensions: int = 1, kernel: KernelName = "matern52", **values: ArrayLike
    ) -> Self:
        """Broadcast `values` to the shapes of the fields.

        A single-level GP needs only `delta_variance`, `delta_length` and `high_noise`.
        """
        check_model_size(dimensions, paths)
        defaults = dict.fromkeys(cls.get_array_names(), 0.0) | {"low_length": 1.0, "low_noise": 1.0}
        if unknown_names := values.keys() - defaults.keys():
            raise DataError(f"unknown hyperparameter(s): {', '.join(sorted(unknown_names))}")
        arrays = {}
        for name, default in defaults.items():
            array = to_float_array(name, values.get(name, default))
            shape = _get_field_shape(name, paths, dimensions)
            try:
                arrays[name] = np.broadcast_to(array, shape)
            except ValueError as error:
                raise DataError(
                    f"{name} has shape {array.shape}, which does not broadcast to {shape}"
                ) from error
        return cls(kernel=kernel, **arrays)

    @classmethod
    def get_array_names(cls) -> list[str]:
        """Return the names of the fields that are arrays."""
        return [field.name for field in fields(cls) if field.name != "kernel"]

    @property
    def paths(self) -> int:
        """The number of output columns."""
        return len(self.low_length)

    @property
    def dimensions(self) -> int:
        """The number of input columns."""
        return len(self.low_length[0]) if self.paths else 0


def _get_field_shape(name: str, path_count: int, dimension_count: int) -> tuple[int, ...]:
    return (path_count, dimension_count) if name.endswith("length") else (path_count,)

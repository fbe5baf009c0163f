"""The options that define a `MultiFidelityGP`, as opposed to its fitted hyperparameters."""

import sys
from dataclasses import dataclass
from typing import Self

from lambwatch.models.errors import DataError
from lambwatch.models.gp.kernels import KernelName, check_kernel_name

_MIN_STATES, _MAX_STATES = 4, 4096
# By input dimension. Grid cells in more dimensions are too wide to average over, so inputs never merge there.
_MERGE_LIMITS = {1: 4096, 2: 16_384}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Options for fitting a `MultiFidelityGP`. The defaults aim at calibrated 95% intervals.

    Attributes:
        kernel: The correlation function of both levels. None selects Matern 5/2, unless a level has over
            160 states and they give strong evidence for the squared exponential.
        zero_mean: Assume that both levels have mean zero, instead of an unknown constant mean.
        priors: Put weak priors on the hyperparameters and propagate the uncertainty of rho to predictions.
            If false, the fit is plain maximum likelihood.
        noise_floor_factor: Both noise variances are at least this factor times the largest variance among
            the replicates of a high-fidelity state.
        max_states: The maximum number of distinct inputs per level that are factored exactly. Beyond it,
            neighbouring inputs merge if there are one or two input dimensions, and otherwise a sparse
            approximation uses them all. None factors 256 for one dimension and 2,048 for more (1,024 with
            over four paths), uses the sparse approximation beyond that, and merges only beyond 4,096 inputs
            in one dimension or 16,384 in two.
    """

    kernel: KernelName | None = None
    zero_mean: bool = False
    priors: bool = True
    noise_floor_factor: float = 0.0
    max_states: int | None = None

    def __post_init__(self) -> None:
        if self.kernel is not None:
            check_kernel_name(self.kernel)
        if not (isinstance(self.zero_mean, bool) and isinstance(self.priors, bool)):
            raise DataError(
                f"zero_mean and priors must be booleans, not {self.zero_mean!r} and {self.priors!r}"
            )
        factor, limit = self.noise_floor_factor, self.max_states
        if not (isinstance(factor, int | float) and 0 <= factor <= 1e6):
            raise DataError(f"noise_floor_factor must be a number from 0 to 1e6, not {factor!r}")
        if limit is not None and not (isinstance(limit, int) and _MIN_STATES <= limit <= _MAX_STATES):
            raise DataError(
                f"max_states must be an integer from {_MIN_STATES} to {_MAX_STATES}, not {limit!r}"
            )

    @classmethod
    def paper(cls, noise_floor_factor: float = 3.0) -> Self:
        """Return the paper's settings: squared exponential, zero mean, maximum likelihood, a noise floor."""
        return cls(
            kernel="squared_exponential", zero_mean=True, priors=False, noise_floor_factor=noise_floor_factor
        )

    def get_merge_limit(self, dimension_count: int) -> int:
        """Return the number of states per level beyond which neighbouring inputs merge."""
        if dimension_count not in _MERGE_LIMITS:
            return sys.maxsize
        return self.max_states or _MERGE_LIMITS[dimension_count]

    def get_exact_limit(self, dimension_count: int, path_count: int) -> int:
        """Return the maximum states per level in the factored matrix, whose size is paths * states^2."""
        return self.max_states or (256 if dimension_count == 1 else 2048 if path_count <= 4 else 1024)

    def get_fit_limit(self, dimension_count: int) -> int:
        """Return the maximum number of states per level that the hyperparameters are fitted to."""
        return self.max_states or (512 if dimension_count == 1 else 1024)

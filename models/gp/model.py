"""`MultiFidelityGP`, the public interface of the two-level Gaussian process."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from lambwatch.models.array_types import Floats
from lambwatch.models.errors import DataError
from lambwatch.models.gp.covariance import PriorCovariance
from lambwatch.models.gp.fitting import fit_hyperparameters
from lambwatch.models.gp.hyperparameters import Hyperparameters
from lambwatch.models.gp.posterior import Posterior
from lambwatch.models.gp.posterior_jit import arrange_prediction
from lambwatch.models.gp.prediction_cache import Observation
from lambwatch.models.gp.predictor import IncrementalPredictor
from lambwatch.models.gp.serialization import ModelSnapshot
from lambwatch.models.gp.settings import Settings
from lambwatch.models.gp.sparse import SparsePosterior, select_inducing_states
from lambwatch.models.gp.sufficient_statistics import StateStatistics
from lambwatch.models.gp.validation import (
    check_column_names,
    check_level_column_order,
    check_model_size,
    get_column_names,
    is_absent,
    to_matrix,
    to_observations,
)
from lambwatch.models.jit import ensure_contiguous
from lambwatch.models.scheduling import IterationCallback

# Added rows are buffered, because reducing this many at once is much faster than reducing them one by one.
_MAX_PENDING_ROWS = 512


class MultiFidelityGP:
    """A Gaussian process high(x) = rho low(x) + delta(x), independent for each path (output column).

    `Hyperparameters` gives the full model. x has shape (n,) or (n, d), and y (n,) or (n, paths); predictions
    have the shape of y. Columns are matched by index. Invalid input raises DataError and changes nothing.

    A model is not thread-safe, except that `refit` and `to_dict` may run in a second thread.
    """

    def __init__(self, snapshot: ModelSnapshot) -> None:
        """Do not call this directly; use `fit` or `from_dict`."""
        self._settings, self._hyperparameters = snapshot.settings, snapshot.hyperparameters
        self._dimension_count, self._path_count = (
            self._hyperparameters.dimensions,
            self._hyperparameters.paths,
        )
        self._is_y_flat, self._x_names, self._y_names = snapshot.is_y_flat, snapshot.x_names, snapshot.y_names
        self._merge_limit = self._settings.get_merge_limit(self._dimension_count)
        self._low = snapshot.low
        # The reduced states and the pending rows are replaced atomically, so that another thread never sees
        # a row in both or in neither.
        self._high: tuple[StateStatistics, list[Observation]] = (snapshot.high, [])
        self._covariance: PriorCovariance | None = None
        self._predictor: IncrementalPredictor | None = None

    @classmethod
    def fit(
        cls,
        x_low: ArrayLike | None,
        y_low: ArrayLike | None,
        x_high: ArrayLike | None,
        y_high: ArrayLike | None,
        *,
        settings: Settings | None = None,
        hyperparameters: Hyperparameters | None = None,
        on_iteration: IterationCallback | None = None,
    ) -> Self:
        """Fit a model to low-fidelity and high-fidelity rows. Either level may be None or empty.

        If `hyperparameters` is given, it is used without optimisation. Otherwise `on_iteration` is called,
        with no arguments, before each iteration of the optimiser.

        With no low-fidelity rows the result is a single-level GP. Its variance is stored as 80% low fidelity
        and 20% delta, with rho = 1, so that `add_low` has an effect before the next refit.
        """
        settings = settings or Settings()
        column_counts = (hyperparameters.dimensions, hyperparameters.paths) if hyperparameters else None
        check_level_column_order("x", x_low, x_high)
        check_level_column_order("y", y_low, y_high)
        rows_by_level, is_y_flat = {}, False
        for suffix, x, y in (("_low", x_low, y_low), ("_high", x_high, y_high)):
            if is_absent("x" + suffix, x) and is_absent("y" + suffix, y):
                continue
            if x is None or y is None:
                raise DataError(f"x{suffix} and y{suffix} must be given together")
            dimension_count, path_count = column_counts or (None, None)
            inputs, outputs = rows_by_level[suffix] = to_observations(
                x, y, dimension_count, path_count, suffix
            )
            column_counts = inputs.shape[1], outputs.shape[1]
            is_y_flat = np.ndim(y) < 2 and outputs.shape[1] == 1
        if column_counts is None or not rows_by_level:
            raise DataError("both levels are empty: give x_low and y_low, or x_high and y_high")
        check_model_size(*column_counts)
        no_states = StateStatistics.create_empty(*column_counts)
        merge_limit = settings.get_merge_limit(column_counts[0])
        low, high = (
            no_states.with_rows(*rows_by_level[suffix], merge_limit) if suffix in rows_by_level else no_states
            for suffix in ("_low", "_high")
        )
        x_names = get_column_names(x_high) or get_column_names(x_low)
        y_names = get_column_names(y_high) or get_column_names(y_low)
        hyperparameters = hyperparameters or fit_hyperparameters(low, high, settings, on_iteration)
        return cls(ModelSnapshot(settings, hyperparameters, low, high, is_y_flat, x_names, y_names))

    def predict(self, x: ArrayLike) -> tuple[Floats, Floats]:
        """Return the mean and the variance of the noise-free high-fidelity function at x."""
        check_column_names("x", x, self._x_names)
        inputs = to_matrix("x", x, self._dimension_count)
        while not (self._predictor and (prediction := self._predictor.predict(inputs))):
            self._predictor = IncrementalPredictor(self.compute_posterior(), self._high[1])
        mean, variance = arrange_prediction(
            ensure_contiguous(prediction[0]),
            ensure_contiguous(prediction[1]),
            self._predictor.unresolved_variance,
            self._predictor.variance_resolution,
        )
        return (mean.ravel(), variance.ravel()) if self._is_y_flat else (mean, variance)

    def add(self, x: ArrayLike, y: ArrayLike) -> None:
        """Add high-fidelity rows in place, keeping the current hyperparameters."""
        inputs, outputs = self._validate_rows(x, y)
        pending_rows = self._high[1]
        if len(pending_rows) + len(inputs) <= _MAX_PENDING_ROWS:
            pending_rows.extend(zip(map(tuple, inputs.tolist()), outputs.tolist(), strict=True))
        else:
            self._set_high(self.high.with_rows(inputs, outputs, self._merge_limit))

    def add_low(self, x: ArrayLike, y: ArrayLike) -> None:
        """Add low-fidelity rows in place, keeping the current hyperparameters."""
        self._low = self._low.with_rows(*self._validate_rows(x, y), self._merge_limit)
        self._covariance = self._predictor = None

    def remove(self, x: ArrayLike, y: ArrayLike) -> None:
        """Remove high-fidelity rows, given exactly as they were added. On an error, no row is removed."""
        inputs, outputs = self._validate_rows(x, y)
        self._set_high(self.high.without_rows(inputs, outputs, self.noise_variance))

    def refit(self) -> Self:
        """Return a new model, fitted to the rows present when the call starts. This model is unchanged."""
        low, high, hyperparameters = self._low, self.high, self._hyperparameters
        if len(low) + len(high):
            hyperparameters = fit_hyperparameters(low, high, self._settings)
        return type(self)(self._create_snapshot(hyperparameters, low, high))

    def adopt(self, hyperparameters: Hyperparameters) -> None:
        """Replace the hyperparameters, for example with those of `refit`, and keep all the rows."""
        if (hyperparameters.dimensions, hyperparameters.paths) != (self._dimension_count, self._path_count):
            raise DataError(
                f"hyperparameters must be for {self._dimension_count} dimension(s) and {self._path_count} "
                f"path(s), not {hyperparameters.dimensions} and {hyperparameters.paths}"
            )
        self._hyperparameters = hyperparameters
        self._covariance = self._predictor = None

    def log_likelihood(self) -> Floats:
        """Return the log marginal likelihood (paths,) of all rows, including replicates (eq. 9)."""
        return (
            self.compute_posterior().compute_log_density()
            - self._low.compute_scatter_cost(self._hyperparameters.low_noise)
            - self.high.compute_scatter_cost(self._hyperparameters.high_noise)
        )

    def compute_posterior(self) -> Posterior:
        """Factor and return the posterior of all rows, which also gives covariances between points."""
        self._set_high(self.high)
        low, high = self._low, self.high
        exact_limit = self._settings.get_exact_limit(self._dimension_count, self._path_count)
        if self._covariance is None:
            inducing_states = select_inducing_states(low, self._hyperparameters.low_length, exact_limit)
            self._covariance = PriorCovariance(self._hyperparameters, inducing_states)
        if max(len(low), len(high)) <= exact_limit:
            return Posterior(self._covariance, low, high)
        return SparsePosterior(self._covariance, low, high, exact_limit)

    @property
    def settings(self) -> Settings:
        """The options that the model is fitted with."""
        return self._settings

    @property
    def hyperparameters(self) -> Hyperparameters:
        """The current hyperparameters, in the units of the data."""
        return self._hyperparameters

    @property
    def noise_variance(self) -> Floats:
        """The noise variance of one high-fidelity observation, (paths,)."""
        return self._hyperparameters.high_noise

    @property
    def low(self) -> StateStatistics:
        """The low-fidelity states. Do not modify their arrays."""
        return self._low

    @property
    def high(self) -> StateStatistics:
        """The high-fidelity states. Do not modify their arrays."""
        states, pending_rows = self._high
        if not (rows := pending_rows.copy()):
            return states
        x, y = zip(*rows, strict=True)
        return states.with_rows(np.array(x), np.array(y), self._merge_limit)

    def to_dict(self) -> dict[str, Any]:
        """Return versioned, JSON-compatible data whose size depends on the state count, not the row count."""
        return self._create_snapshot(self._hyperparameters, self._low, self.high).to_dict()

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Load a model from the result of `to_dict`, without fitting."""
        return cls(ModelSnapshot.from_dict(data))

    def _create_snapshot(
        self, hyperparameters: Hyperparameters, low: StateStatistics, high: StateStatistics
    ) -> ModelSnapshot:
        return ModelSnapshot(
            self._settings, hyperparameters, low, high, self._is_y_flat, self._x_names, self._y_names
        )

    def _validate_rows(self, x: ArrayLike, y: ArrayLike) -> tuple[Floats, Floats]:
        check_column_names("x", x, self._x_names)
        check_column_names("y", y, self._y_names)
        return to_observations(x, y, self._dimension_count, self._path_count)

    def _set_high(self, states: StateStatistics) -> None:
        self._high, self._predictor = (states, []), None

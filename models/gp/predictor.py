"""Select the fastest exact way to predict while high-fidelity rows are being added."""

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.gp.posterior import Posterior
from lambwatch.models.gp.prediction_cache import GridPredictionCache, Observation, ReplicateKalmanFilter

_MAX_CACHED_ELEMENTS = 1 << 22
_MAX_FILTER_STATES = 48
# Appending divides by variance plus noise. If both are near the rounding error, that error grows each step.
_MIN_NOISE_TO_RESOLUTION = 100


class IncrementalPredictor:
    """Predicts from `posterior` and from `pending_rows`, a list that the caller appends new rows to.

    Attributes:
        unresolved_variance: The variance to add to each prediction, (paths,).
        variance_resolution: The smallest variance that exceeds the rounding error, (paths,).
    """

    def __init__(self, posterior: Posterior, pending_rows: list[Observation]) -> None:
        self._posterior, self._pending_rows = posterior, pending_rows
        self._appended_count = self._filtered_count = 0
        self._observed_inputs = {tuple(x) for x in posterior.get_high_inputs().tolist()}
        self._last_query = b""
        resolution = posterior.covariance.compute_variance_resolution()
        self.unresolved_variance = np.array(posterior.covariance.hyperparameters.unresolved_variance, float)
        self.variance_resolution = resolution.flatten()
        is_stable = (posterior.covariance.compute_high_noise() > _MIN_NOISE_TO_RESOLUTION * resolution).all()
        self._max_rows_per_call = posterior.max_appended_rows // 8 + posterior.size // 16 if is_stable else 0
        self._grid_cache: GridPredictionCache | None = None
        self._filter: ReplicateKalmanFilter | None = None

    def predict(self, x: Floats) -> tuple[Floats, Floats] | None:
        """Return the mean and variance (paths, m) at x (m, d), or None if a new factorisation is needed."""
        query = x.tobytes()
        is_repeated_query = query == self._last_query
        if not is_repeated_query:
            self._last_query, self._grid_cache, self._filter = query, None, None
        elif self._filter:
            if prediction := self._filter.apply_rows(self._pending_rows[self._filtered_count :]):
                self._filtered_count = len(self._pending_rows)
                return prediction
            self._filter = None

        posterior, rows = self._posterior, self._pending_rows[self._appended_count :]
        if len(rows) > min(posterior.capacity - posterior.size, self._max_rows_per_call):
            return None
        state_count = len(self._observed_inputs)
        for row_x, row_y in rows:
            posterior.append_row(np.array([row_x]), np.array(row_y))
            self._observed_inputs.add(row_x)
        are_replicates = rows and len(self._observed_inputs) == state_count
        self._appended_count = self._filtered_count = len(self._pending_rows)

        if not is_repeated_query or len(x) * posterior.z.size > _MAX_CACHED_ELEMENTS:
            return posterior.predict(x)
        if are_replicates and len(self._observed_inputs) <= _MAX_FILTER_STATES:
            self._filter = ReplicateKalmanFilter(posterior, np.array(sorted(self._observed_inputs)), x)
            return self._filter.apply_rows([])
        self._grid_cache = self._grid_cache or GridPredictionCache(posterior, x)
        return self._grid_cache.predict()

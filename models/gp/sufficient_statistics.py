"""The observations of one fidelity level, reduced to a count, a mean and a sum of squares per state."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lambwatch.models.array_types import Bools, Floats, Ints
from lambwatch.models.errors import DataError

# Cell edges are offset by an irrational fraction of a cell, so that round-numbered inputs do not lie on them.
_CELL_EDGE_OFFSET = (3 - 5**0.5) / 2
# Coarsening stops at this fraction of the state limit, so that it is rarely repeated.
_COARSENED_FILL_FRACTION = 0.75
_COARSENING_RATIO = 0.85
_EPSILON = np.finfo(np.float64).eps


@dataclass(frozen=True, eq=False)
class StateStatistics:
    """Immutable sufficient statistics of rows with independent Gaussian noise.

    The field names are the keys of a saved model.

    Attributes:
        x: The input of each state, (n, d).
        count: The number of rows of each state, (n,).
        mean: Their mean, (n, paths).
        scatter: Their sum of squared deviations from `mean`, (n, paths).
        origin: The origin of the merge grid, (d,). Rows in one cell of that grid share a state.
        cell: The cell width, (d,). It is zero, so that only equal inputs share a state, until the number of
            states exceeds the merge limit.
    """

    x: Floats
    count: Floats
    mean: Floats
    scatter: Floats
    origin: Floats
    cell: Floats

    @classmethod
    def create_empty(cls, dimension_count: int, path_count: int) -> Self:
        """Return the statistics of zero rows."""
        outputs, zeros = np.empty((0, path_count)), np.zeros(dimension_count)
        return cls(np.empty((0, dimension_count)), np.empty(0), outputs, outputs, zeros, zeros)

    def __len__(self) -> int:
        return len(self.x)

    @property
    def is_merged(self) -> bool:
        """Whether neighbouring inputs share states."""
        return bool(self.cell.any())

    @property
    def degrees_of_freedom(self) -> float:
        """The degrees of freedom of the total `scatter`: the row count minus the state count."""
        return float(self.count.sum()) - len(self)

    def compute_max_replicate_variance(self) -> Floats:
        """Return the largest sample variance of any state, (paths,). It is zero without replicates."""
        variance = self.scatter / np.maximum(self.count - 1, 1)[:, None]
        return np.asarray(variance.max(axis=0, initial=0.0))

    def compute_scatter_cost(self, noise: Floats, path_indices: Ints | slice = slice(None)) -> Floats:
        """Return -log p(rows | state means) for the noise variances `noise` (..., paths).

        cost = (degrees_of_freedom log(2 pi noise) + sum(scatter) / noise + sum(log count)) / 2
        """
        chi_square = self.scatter.sum(axis=0)[path_indices] / noise
        cost: Floats = 0.5 * (
            self.degrees_of_freedom * np.log(2 * np.pi * noise) + chi_square + np.log(self.count).sum()
        )
        return cost

    def select_states(self, indices: Ints) -> Self:
        """Return the states at `indices`."""
        return replace(
            self,
            x=self.x[indices],
            count=self.count[indices],
            mean=self.mean[indices],
            scatter=self.scatter[indices],
        )

    def sample_indices(self, max_states: int) -> Ints:
        """Return the indices of a reproducible random sample of at most `max_states` states."""
        if len(self) <= max_states:
            return np.arange(len(self))
        return np.random.default_rng(0).permutation(len(self))[:max_states]

    def with_rows(self, x: Floats, y: Floats, max_states: int) -> Self:
        """Return a copy that includes the rows x (m, d), y (m, paths), merged to at most `max_states`."""
        combined = replace(
            self,
            x=np.concatenate([self.x, x]),
            count=np.concatenate([self.count, np.ones(len(x))]),
            mean=np.concatenate([self.mean, y]),
            scatter=np.concatenate([self.scatter, np.zeros_like(y)]),
        )._pool_cells()
        return combined if len(combined) <= max_states else combined._coarsen_grid(max_states)

    def without_rows(self, x: Floats, y: Floats, noise: Floats) -> Self:
        """Return a copy without the rows x (m, d), y (m, paths), by reversing Welford's recurrence.

        Raises DataError if a row cannot have been added. The variances `noise` (paths,) scale that test.
        """
        inputs, count, mean, scatter = self.x.copy(), self.count.copy(), self.mean.copy(), self.scatter.copy()
        # Rounding error in the statistics must not reject a row that was added.
        tolerance = 1e-6 * noise + 1e-9 * scatter + 1e-12 * np.abs(mean) * np.sqrt(scatter)
        for row, (point, value) in enumerate(zip(x, y, strict=True)):
            i = self._find_state(point, count > 0)
            if i is None:
                raise DataError(f"cannot remove row {row}: no observation exists at x = {point.tolist()}")
            count[i] -= 1
            remaining_count, deviation = max(count[i], 1), value - mean[i]
            row_scatter = deviation**2 * (count[i] + 1) / remaining_count
            if not self.is_merged and (row_scatter > scatter[i] + tolerance[i]).any():
                raise DataError(f"cannot remove row {row}: its y was not observed at x = {point.tolist()}")
            inputs[i] -= (point - inputs[i]) / remaining_count
            mean[i] -= deviation / remaining_count
            scatter[i] = np.maximum(scatter[i] - row_scatter, 0) if count[i] > 1 else 0
            rounding_error = _EPSILON * row_scatter if count[i] > 1 else (_EPSILON * deviation) ** 2
            if count[i] and (rounding_error > 1e-3 * (scatter[i] + noise)).any():
                raise DataError(
                    f"cannot remove row {row}: its y is so large that the other rows at x = {point.tolist()} "
                    "were lost to rounding; fit a new model without it"
                )
        updated = replace(self, x=inputs, count=count, mean=mean, scatter=scatter)
        return updated.select_states(np.flatnonzero(count))

    def _find_state(self, point: Floats, has_rows: Bools) -> int | None:
        """Return the index of the state in the cell of `point`, or else of one in an adjacent cell."""
        cell_distance = np.abs(self._compute_cell_keys(self.x) - self._compute_cell_keys(point[None]))
        candidates = np.flatnonzero(has_rows & (cell_distance <= (self.cell > 0)).all(axis=1))
        return int(candidates[cell_distance[candidates].sum(axis=1).argmin()]) if len(candidates) else None

    def _compute_cell_keys(self, x: Floats) -> Floats:
        if not self.is_merged:
            return x
        is_binned = self.cell > 0
        return np.where(is_binned, np.floor((x - self.origin) / np.where(is_binned, self.cell, 1.0)), x)

    def _group_by_cell(self) -> tuple[Ints, Ints]:
        """Return the permutation that sorts the states by cell, and the start index of each cell in it."""
        keys = self._compute_cell_keys(self.x)
        order = np.lexsort(keys.T)
        keys = keys[order]
        return order, np.flatnonzero(np.concatenate([[True], (keys[1:] != keys[:-1]).any(axis=1)]))

    def _pool_cells(self) -> Self:
        """Return one state per cell, at its centroid, which is exact to first order in the cell width."""
        order, starts = self._group_by_cell()
        members = self.select_states(order)
        weights, group_sizes = members.count[:, None], np.diff(starts, append=len(order))
        count = np.add.reduceat(weights, starts)

        def compute_cell_means(values: Floats) -> Floats:
            # Averaging differences from the first member keeps equal values exactly equal.
            first_values = values[starts]
            differences = values - first_values.repeat(group_sizes, axis=0)
            return first_values + np.add.reduceat(weights * differences, starts) / count

        mean = compute_cell_means(members.mean)
        scatter = members.scatter + weights * (members.mean - mean.repeat(group_sizes, axis=0)) ** 2
        return replace(
            self,
            x=compute_cell_means(members.x),
            count=count[:, 0],
            mean=mean,
            scatter=np.add.reduceat(scatter, starts),
        )

    def _coarsen_grid(self, max_states: int) -> Self:
        minimum, span = self.x.min(axis=0), np.ptp(self.x, axis=0)
        cells_per_axis = min(max_states, 4 * max_states ** (1 / len(span)))
        while True:
            cell = np.maximum(self.cell, span / cells_per_axis)
            candidate = replace(self, origin=minimum - _CELL_EDGE_OFFSET * cell, cell=cell)
            if len(candidate._group_by_cell()[1]) <= _COARSENED_FILL_FRACTION * max_states:
                return candidate._pool_cells()
            cells_per_axis *= _COARSENING_RATIO

"""The predicted features of a crack at each site, interpolated to a fine grid of sizes.

The features are stored only at the simulated sizes, called nodes. An inner product with the features of any
size is a weighted sum of the inner products with the nodes, so a scan costs one small matrix product.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from lambwatch.models.array_types import Bools, Complexes, Floats
from lambwatch.models.localization.synthesis import compute_spline_weights

SIZE_STEP_MM = 0.1
PAIR_INDICES = slice(4, None, 3)
"""The sizes of the grid that are combined into pairs of cracks."""
# The envelope of a burst is nearly constant over this many samples.
_SAMPLES_PER_INDEPENDENT_VALUE = 2.0
_TINY = 1e-300


@dataclass(frozen=True, eq=False)
class SiteGrid:
    """The candidate sizes of all sites. Sizes are growth since the baseline, in mm."""

    site_names: tuple[str, ...]
    origin_mm: float
    """The length of the baseline's crack at the first site."""
    sizes_mm: Floats
    """The multiples of `SIZE_STEP_MM` above 0, (sizes,)."""
    is_simulated: Bools
    """Whether each size is within its site's simulated range, (sites, sizes)."""
    weights: Floats
    """The interpolation weights of each site's own nodes, (sites, sizes, nodes)."""

    @classmethod
    def from_nodes(cls, site_names: tuple[str, ...], origin_mm: float, nodes_mm: Sequence[Floats]) -> Self:
        """Return the grid for the simulated sizes `nodes_mm` of each site, which ascend from 0."""
        size_counts = [int(nodes[-1] / SIZE_STEP_MM) for nodes in nodes_mm]
        sizes_mm = SIZE_STEP_MM * np.arange(1.0, max(size_counts) + 1)
        weights = np.zeros((len(nodes_mm), len(sizes_mm), max(map(len, nodes_mm))))
        for index, (nodes, count) in enumerate(zip(nodes_mm, size_counts, strict=True)):
            weights[index, :count, : len(nodes)] = compute_spline_weights(
                nodes, sizes_mm[:count], is_from_zero=not (origin_mm and index == 0)
            )
        is_simulated = np.arange(len(sizes_mm)) < np.array(size_counts)[:, None]
        return cls(site_names, origin_mm, sizes_mm, is_simulated, weights)

    @cached_property
    def size_counts(self) -> list[int]:
        """The number of sizes within each site's simulated range."""
        return list(self.is_simulated.sum(axis=1).tolist())

    def get_origin(self, site_index: int) -> float:
        """Return the length in mm of the baseline's crack at a site."""
        return 0.0 if site_index else self.origin_mm


@dataclass(frozen=True, eq=False)
class CrackDictionary:
    """The features `nodes` (sites, nodes, features) of every crack on `grid`. Surplus nodes are 0."""

    grid: SiteGrid
    nodes: Complexes
    _hypothesis_energies: dict[tuple[int, ...], tuple[Floats, Floats]] = field(
        default_factory=dict, init=False
    )

    @cached_property
    def energies(self) -> Floats:
        """The squared norm of each crack's features, (sites, sizes)."""
        gram = self._real_nodes @ self._real_nodes.swapaxes(1, 2)
        return np.asarray(np.vecdot(self.grid.weights @ gram, self.grid.weights) + _TINY)

    @cached_property
    def independent_count(self) -> float:
        """The number of independent real values over which a typical crack's features spread."""
        power = np.abs(self.nodes[self.nodes.any(axis=2)]) ** 2
        counts = power.sum(axis=1) ** 2 / (power**2).sum(axis=1)
        return max(2 * float(np.median(counts)) / _SAMPLES_PER_INDEPENDENT_VALUE, 1.0)

    def compute_products(self, features: Complexes) -> Floats:
        """Return the real inner product of `features` with each crack's features, (sites, sizes)."""
        return np.asarray(np.matvec(self.grid.weights, self._real_nodes @ features.view(np.float64)))

    def get_hypothesis_energies(self, best_site: int, other_sites: tuple[int, ...]) -> tuple[Floats, Floats]:
        """Return the squared norm of each hypothesis's features, and its logarithm, as flat arrays.

        The hypotheses are every single crack, then the pairs of `best_site` with each of `other_sites`.
        """
        if (key := (best_site, *other_sites)) not in self._hypothesis_energies:
            pair_energies = [self._compute_pair_energies(best_site, site) for site in other_sites]
            energies = np.concatenate([self.energies, *pair_energies], axis=None)
            self._hypothesis_energies[key] = energies, np.log(energies)
        return self._hypothesis_energies[key]

    def _compute_pair_energies(self, first_site: int, second_site: int) -> Floats:
        """Return the squared norm of the sum of two cracks' features, for the sizes of `PAIR_INDICES`.

        The result is (first site's sizes, second site's sizes). The sum neglects multiple scattering.
        """
        weights, energies = self.grid.weights, self.energies
        gram = self._real_nodes[first_site] @ self._real_nodes[second_site].T
        cross = weights[first_site, PAIR_INDICES] @ gram @ weights[second_site, PAIR_INDICES].T
        own = np.add.outer(energies[first_site, PAIR_INDICES], energies[second_site, PAIR_INDICES])
        return np.asarray(np.maximum(own + 2 * cross, _TINY))

    def predict_features(self, site_index: int, size_mm: float) -> Complexes:
        """Return the features of one crack, at the nearest simulated size of the grid."""
        last_index = self.grid.size_counts[site_index] - 1
        size_index = min(max(round(size_mm / SIZE_STEP_MM) - 1, 0), last_index)
        return np.asarray(self.grid.weights[site_index, size_index] @ self.nodes[site_index])

    @cached_property
    def _real_nodes(self) -> Floats:
        return np.ascontiguousarray(self.nodes).view(np.float64)

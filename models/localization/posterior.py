"""The posterior over one crack at any site, or two cracks at two sites, fused over burst frequencies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from lambwatch.models.array_types import Floats, Ints
from lambwatch.models.errors import DataError
from lambwatch.models.jit import ensure_contiguous, jit_holding_gil
from lambwatch.models.localization.dictionary import PAIR_INDICES, SiteGrid
from lambwatch.models.localization.likelihood import CrackLikelihood
from lambwatch.models.sizing.posterior import compute_posterior_mass

NO_SITE = -1
_PAIR_PROBABILITY = 0.1
_MIN_REPORTED_PAIR_PROBABILITY = 0.9
# A fatigue crack is short for most of its life, so the prior density falls as 1 / (size + this).
_PRIOR_SIZE_SCALE_MM = 1.0
# The first site is the one that the user expects to crack.
_FIRST_SITE_PRIOR_FACTOR = 3.0
_CACHED_HYPOTHESIS_SETS = 16


@dataclass(frozen=True, eq=False)
class Hypotheses:
    """Every single crack, and then every pair with a crack at one given site."""

    sites: Ints
    """The site of the longer and of the shorter crack, (2, hypotheses). A single crack has `NO_SITE`."""
    size_indices: Ints
    """Their indices in `SiteGrid.sizes_mm`, (2, hypotheses)."""
    prior: Floats
    """The prior probability of each, (hypotheses,)."""


@dataclass(frozen=True, eq=False)
class CrackPosterior:
    """The probability `mass` of each of `hypotheses`, given that cracks at listed sites caused the change."""

    grid: SiteGrid
    hypotheses: Hypotheses
    mass: Floats
    residuals: tuple[float, ...]
    """For each likelihood, the fraction of the change that the best hypothesis leaves unexplained."""

    @classmethod
    def from_likelihoods(cls, likelihoods: Sequence[CrackLikelihood]) -> Self:
        """Fuse `likelihoods`. Raises `DataError` unless there are some, and they have the same grid."""
        grid = get_common_grid(likelihoods)
        single_log_residuals = [
            item.compute_log_residuals(item.products.ravel(), item.dictionary.energies.ravel())
            for item in likelihoods
        ]
        best_site = _find_best_fit(likelihoods, single_log_residuals) // len(grid.sizes_mm)
        # Pairs take most of the time, and a change within the noise cannot show two cracks.
        is_changed = any(item.is_changed for item in likelihoods)
        other_sites = tuple(site for site in range(len(grid.site_names)) if is_changed and site != best_site)
        hypotheses = _list_hypotheses(grid, best_site, other_sites)
        energies, log_energies = zip(
            *(item.dictionary.get_hypothesis_energies(best_site, other_sites) for item in likelihoods),
            strict=True,
        )
        log_residuals = single_log_residuals
        if other_sites:
            log_residuals = [
                item.compute_log_residuals(
                    _list_products(item.products, best_site, other_sites), item_energies
                )
                for item, item_energies in zip(likelihoods, energies, strict=True)
            ]
        best_index = _find_best_fit(likelihoods, log_residuals)
        residuals = tuple(math.exp(values[best_index]) for values in log_residuals)
        scores = map(
            CrackLikelihood.score_crack_fit, likelihoods, log_residuals, log_energies, residuals, strict=True
        )
        return cls(
            grid, hypotheses, compute_probabilities(hypotheses.prior, fuse_scores(list(scores))), residuals
        )

    @property
    def has_two_cracks(self) -> bool:
        """Whether a pair of cracks is so probable that both are reported."""
        return bool(self.mass[self.grid.is_simulated.size :].sum() > _MIN_REPORTED_PAIR_PROBABILITY)


def get_common_grid(likelihoods: Sequence[CrackLikelihood]) -> SiteGrid:
    """Return the grid of `likelihoods`. Raises `DataError` if there are none, or their grids differ."""
    if not likelihoods:
        raise DataError("there is no likelihood to locate a crack with")
    grid, *other_grids = (item.dictionary.grid for item in likelihoods)
    for other in other_grids:
        if other.site_names != grid.site_names or other.is_simulated.shape != grid.is_simulated.shape:
            raise DataError("the burst frequencies were simulated with different sites or maximum sizes")
    return grid


def fuse_scores[Score: (Floats, float)](scores: Sequence[Score]) -> Score:
    """Combine the log likelihoods of n frequencies. Their errors are correlated, so they count as sqrt(n)."""
    return scores[0] if len(scores) == 1 else sum(scores[1:], scores[0]) / math.sqrt(len(scores))


@jit_holding_gil
def compute_probabilities(prior: Floats, log_likelihood: Floats) -> Floats:
    """Return the normalised product of `prior` and exp(`log_likelihood`), which are one-dimensional."""
    mass, total = compute_posterior_mass(prior, log_likelihood), 0.0
    for index in range(len(mass)):
        total += mass[index]
    for index in range(len(mass)):
        mass[index] /= total
    return mass


def _find_best_fit(likelihoods: Sequence[CrackLikelihood], log_residuals: Sequence[Floats]) -> int:
    """Return the index of the hypothesis whose shape fits all `likelihoods` best."""
    costs = [item.effective_count * values for item, values in zip(likelihoods, log_residuals, strict=True)]
    return int(fuse_scores(costs).argmin())


def _list_products(products: Floats, best_site: int, other_sites: tuple[int, ...]) -> Floats:
    """Return each hypothesis's inner product with the scan, in the order of `_list_hypotheses`."""
    pair_products = products[best_site, PAIR_INDICES, None] + products[list(other_sites), None, PAIR_INDICES]
    return np.concatenate([products.ravel(), pair_products.ravel()])


@lru_cache(_CACHED_HYPOTHESIS_SETS)
def _list_hypotheses(grid: SiteGrid, best_site: int, other_sites: tuple[int, ...]) -> Hypotheses:
    """List the single cracks, and the pairs of `best_site` with each of `other_sites`."""
    site_count, size_count = grid.is_simulated.shape
    single_sites, single_indices = np.indices((site_count, size_count)).reshape(2, -1)
    pair_range = np.arange(size_count)[PAIR_INDICES]
    second_sites, best_indices, other_indices = np.reshape(
        np.meshgrid(np.array(other_sites, int), pair_range, pair_range, indexing="ij"),
        (3, -1),
    )
    pair_sites = np.array([np.full_like(second_sites, best_site), second_sites])
    pair_indices = np.array([best_indices, other_indices])
    density = grid.is_simulated / (grid.sizes_mm + _PRIOR_SIZE_SCALE_MM)
    density[0] *= _FIRST_SITE_PRIOR_FACTOR
    pair_prior = density[pair_sites, pair_indices].prod(axis=0)
    is_swapped = other_indices > best_indices
    for pairs in (pair_sites, pair_indices):
        pairs[:, is_swapped] = pairs[::-1, is_swapped]
    prior = [
        (1 - _PAIR_PROBABILITY) * density / density.sum(),
        # A fraction 2 / site_count of all pairs includes `best_site`.
        _PAIR_PROBABILITY * 2 / site_count * pair_prior / (pair_prior.sum() or 1),
    ]
    return Hypotheses(
        ensure_contiguous(np.hstack([[single_sites, np.full_like(single_sites, NO_SITE)], pair_sites])),
        ensure_contiguous(np.hstack([[single_indices, np.zeros_like(single_indices)], pair_indices])),
        np.concatenate(prior, axis=None),
    )

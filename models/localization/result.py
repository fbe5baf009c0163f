"""Decides what explains an inspection's change, and summarises the posterior as cracks with intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import numpy as np

from lambwatch.models.array_types import Floats, Ints
from lambwatch.models.intervals import INTERVAL_PROBABILITIES, Z_SCORE_95, Interval, find_quantile
from lambwatch.models.jit import jit_helper, jit_holding_gil
from lambwatch.models.localization.dictionary import SIZE_STEP_MM, SiteGrid
from lambwatch.models.localization.likelihood import CrackLikelihood
from lambwatch.models.localization.posterior import (
    NO_SITE,
    CrackPosterior,
    compute_probabilities,
    fuse_scores,
)
from lambwatch.models.sizing.posterior import SizeEstimate

type Explanation = Literal["none", "listed", "unlisted", "surface"]

_REASONS: dict[Explanation, str] = {
    "unlisted": "no crack at a listed site explains the change",
    "surface": "A0 has changed but S0 has not, as with liquid or a deposit on the surface",
}
_MIN_LOG_ODDS = 5.0
# About this many sizes of a site have changes of distinct shape, each of which could fit by chance.
_DISTINCT_SIZES_PER_SITE = 20
# A listed site explains a change if it leaves at most this fraction of it beyond the expected discrepancy. A
# poor model therefore cannot exclude the listed sites.
_MAX_EXCESS_DISCREPANCY = 0.4
# A size within this distance of the largest simulated one may be larger still.
_RANGE_MARGIN_MM = 0.5
# Pairs have a coarser grid, and their prediction neglects the waves that both cracks scatter.
_PAIR_SD_MM = 0.2
_NEGLIGIBLE_MASS = 1e-9


@dataclass(frozen=True)
class SiteCrack:
    """A crack at a listed site."""

    name: str
    size: Interval
    """Its length in mm."""
    probability: float
    """The probability that this site has a crack, given that listed sites explain the change."""


@dataclass(frozen=True)
class CrackLocation:
    """The result of locating and sizing the cracks of one inspection."""

    explanation: Explanation
    """What explains the change: "none" if there is no significant one, "listed" for `cracks`, "surface" if
    only A0 has changed, and otherwise "unlisted", which covers other sites and unrecorded loads."""
    cracks: tuple[SiteCrack, ...]
    """The cracks that have grown since the baseline, longest first. Empty unless they are "listed"."""
    estimate: SizeEstimate
    """The longest crack, in mm. Without `cracks`, it bounds a crack that the scans could hide. Its `misfit`
    is 1 at the largest `discrepancy` that a crack at a listed site may have."""
    discrepancy: float
    """The fraction of the change, apart from noise, that the best cracks at listed sites do not explain."""

    @property
    def reason(self) -> str | None:
        """The reason why a change has no size, as a phrase."""
        return _REASONS.get(self.explanation)


def estimate_cracks(likelihoods: Sequence[CrackLikelihood], is_detected: bool = False) -> CrackLocation:
    """Locate and size the cracks of one inspection, from one likelihood for each burst frequency.

    `is_detected` states that a change test has found a crack. A model that is too poor to recognise the
    change then sizes it by its amplitude. Raises `DataError` if there is no likelihood, or they come from
    simulations of different sites or sizes.
    """
    posterior = CrackPosterior.from_likelihoods(likelihoods)
    grid, fits = posterior.grid, list(zip(likelihoods, posterior.residuals, strict=True))
    log_odds = fuse_scores([item.compute_log_ratio(residual) for item, residual in fits])
    log_odds -= math.log(_DISTINCT_SIZES_PER_SITE * len(grid.site_names))
    discrepancy = fmean(item.compute_discrepancy(residual) for item, residual in fits)
    misfit = discrepancy / (
        _MAX_EXCESS_DISCREPANCY + fmean(item.expected_discrepancy for item in likelihoods)
    )
    explanation = _select_explanation(likelihoods, log_odds >= _MIN_LOG_ODDS, misfit <= 1, is_detected)
    if explanation != "listed":
        size = _bound_hidden_crack(grid, likelihoods)
        estimate = SizeEstimate(size, min(log_odds, 0.0), False, misfit, explanation == "none")
        return CrackLocation(explanation, (), estimate, discrepancy)
    cracks, is_beyond_range = _summarize_cracks(posterior, likelihoods)
    origin = Interval(grid.origin_mm, grid.origin_mm, grid.origin_mm)
    size = max(cracks[0].size, origin, key=lambda interval: interval.estimate)
    estimate = SizeEstimate(size, log_odds, is_beyond_range, misfit, True)
    return CrackLocation(explanation, cracks, estimate, discrepancy)


def _select_explanation(
    likelihoods: Sequence[CrackLikelihood], is_recognized: bool, is_fit_acceptable: bool, is_detected: bool
) -> Explanation:
    if is_recognized and is_fit_acceptable:
        return "listed"
    if not any(item.is_changed for item in likelihoods):
        return "none"
    # One frequency at which S0 has changed outweighs any number at which it has not.
    surface_results = {item.classify_surface_change() for item in likelihoods if item.is_changed}
    if surface_results - {None} == {True} and not is_recognized:
        return "surface"
    return "listed" if is_detected and is_fit_acceptable else "unlisted"


def _bound_hidden_crack(grid: SiteGrid, likelihoods: Sequence[CrackLikelihood]) -> Interval:
    """Return an interval from no growth to the largest that the least sensitive site could hide."""
    scores = fuse_scores([item.score_hidden_crack() for item in likelihoods])
    high_mm = max(
        _compute_interval(compute_probabilities(prior, site_scores)).high
        for site_scores, prior in zip(scores, grid.is_simulated.astype(float), strict=True)
    )
    return Interval(grid.origin_mm, grid.origin_mm, grid.origin_mm + high_mm)


def _summarize_cracks(
    posterior: CrackPosterior, likelihoods: Sequence[CrackLikelihood]
) -> tuple[tuple[SiteCrack, ...], bool]:
    """Return the cracks, longest first, and whether one may exceed its simulated range."""
    grid, hypotheses = posterior.grid, posterior.hypotheses
    site_count = len(grid.site_names)
    site_mass, size_mass = _marginalise_mass(
        posterior.mass, hypotheses.sites, hypotheses.size_indices, site_count, len(grid.sizes_mm)
    )
    crack_sites = [int(site_mass[0].argmax())]
    if posterior.has_two_cracks:
        crack_sites.append(int(np.where(np.arange(site_count) == crack_sites[0], -1, site_mass[1]).argmax()))
    model_variance = fmean(
        map(CrackLikelihood.compute_tip_variance, likelihoods, posterior.residuals, strict=True)
    )
    model_variance += _PAIR_SD_MM**2 * (len(crack_sites) > 1)
    cracks, is_beyond_range = [], False
    for rank, site in enumerate(crack_sites):
        # The size is marginal over sites, so its interval holds even if the site is uncertain.
        growth = _compute_interval(size_mass[rank])
        is_beyond_range |= _exceeds_range(grid, site, growth, likelihoods)
        size = _correct_size(growth, grid.get_origin(site), site, likelihoods, model_variance)
        cracks.append(SiteCrack(grid.site_names[site], size, min(sum(site_mass[:, site].tolist()), 1.0)))
    return tuple(sorted(cracks, key=lambda crack: -crack.size.estimate)), bool(is_beyond_range)


def _exceeds_range(
    grid: SiteGrid, site_index: int, growth: Interval, likelihoods: Sequence[CrackLikelihood]
) -> bool:
    """Return whether a crack may be longer than the longest that is simulated at its site.

    Such a crack fits no size well, and its estimate can lie anywhere. Its change is the largest, however.
    """
    last_index = grid.size_counts[site_index] - 1
    limit_mm = grid.sizes_mm[last_index] - _RANGE_MARGIN_MM
    energy_ratio = fmean(
        item.energy / item.dictionary.energies[site_index, last_index] for item in likelihoods
    )
    return bool(growth.estimate > limit_mm or (growth.high > limit_mm and energy_ratio > 1))


@jit_holding_gil
def _marginalise_mass(
    mass: Floats, sites: Ints, size_indices: Ints, site_count: int, size_count: int
) -> tuple[Floats, Floats]:
    """Return the mass of the longer and of the shorter crack, by site (2, sites) and by size (2, sizes)."""
    site_mass, size_mass = np.zeros((2, site_count)), np.zeros((2, size_count))
    for index in range(len(mass)):
        if mass[index] > _NEGLIGIBLE_MASS:
            for rank in range(2):
                if sites[rank, index] != NO_SITE:
                    site_mass[rank, sites[rank, index]] += mass[index]
                    size_mass[rank, size_indices[rank, index]] += mass[index]
    return site_mass, size_mass


def _compute_interval(mass: Floats) -> Interval:
    """Return the interval of growth in mm, from the `mass` of each of `SiteGrid.sizes_mm`."""
    return Interval(*_find_growth_quantiles(mass))


_find_quantile_jit = jit_helper(find_quantile)


@jit_holding_gil
def _find_growth_quantiles(mass: Floats) -> tuple[float, float, float]:
    edges_mm, cumulative_mass, total = np.empty(len(mass) + 1), np.empty(len(mass) + 1), 0.0
    for index in range(len(edges_mm)):
        total += mass[index - 1] if index else 0.0
        edges_mm[index], cumulative_mass[index] = (index + 0.5) * SIZE_STEP_MM, total
    return (
        _find_quantile_jit(edges_mm, cumulative_mass, INTERVAL_PROBABILITIES[0]),
        _find_quantile_jit(edges_mm, cumulative_mass, INTERVAL_PROBABILITIES[1]),
        _find_quantile_jit(edges_mm, cumulative_mass, INTERVAL_PROBABILITIES[2]),
    )


def _correct_size(
    growth: Interval,
    origin_mm: float,
    site_index: int,
    likelihoods: Sequence[CrackLikelihood],
    model_variance: float,
) -> Interval:
    """Return the crack's length: remove the size bias, and add its variance and `model_variance` (mm^2)."""
    predictions = [item.size_bias.predict(site_index, growth.estimate) for item in likelihoods]
    bias_mm, sd_mm = map(fmean, zip(*predictions, strict=True))
    sd_mm = math.sqrt(sd_mm**2 + model_variance)
    estimate_mm = max(growth.estimate - bias_mm, growth.estimate / 2)
    below_mm, above_mm = (
        math.hypot(limit_mm - growth.estimate, Z_SCORE_95 * sd_mm) for limit_mm in (growth.low, growth.high)
    )
    low_mm = max(estimate_mm - below_mm, 0.0)
    return Interval(origin_mm + estimate_mm, origin_mm + low_mm, origin_mm + estimate_mm + above_mm)

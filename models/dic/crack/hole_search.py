"""Detection of cracks at a hole, and the detection limit if there is none."""

from dataclasses import dataclass

import numpy as np

from lambwatch.models.dic.crack.analytic_fields import Hole
from lambwatch.models.dic.crack.hole_fit import HoleCrack
from lambwatch.models.dic.crack.matched_filter import FilterScores, MatchedFilter
from lambwatch.models.dic.crack.optical_flow import OpticalFlow
from lambwatch.models.dic.crack.tip import CrackTip

_FIT_Z_SCORE = 4.5
"""A candidate is fitted if the matched filter's score exceeds this."""
_DETECTION_Z_SCORE = 6.0
"""A few hundred candidates are tested, so an undamaged plate exceeds this about once in millions of images.
"""
_RELIABLE_Z_SCORE = 9.0
"""The expected score of a crack at the detection limit."""
_MAX_CRACKS = 2


@dataclass(frozen=True, eq=False)
class HoleSearchResult:
    """The cracks detected at a hole in one image."""

    tips: list[CrackTip]
    residual_scores: FilterScores
    """The matched filter's scores after the detected cracks are removed."""
    explains_field: bool
    """Whether straight cracks at the hole account for the field."""


class HoleSearch:
    """Searches images of `shape` for up to `_MAX_CRACKS` cracks at `hole`."""

    def __init__(self, hole: Hole, shape: tuple[int, ...], kappa: float) -> None:
        self.hole, self._kappa, self._filter = hole, kappa, MatchedFilter(hole, shape, kappa)

    def find_cracks(self, flow: OpticalFlow) -> HoleSearchResult:
        """Add the best candidate and refit all cracks, until no significant candidate remains."""
        accepted_cracks: list[HoleCrack] = []
        initial_scores = scores = self._filter.compute_scores(flow, accepted_cracks)
        while len(accepted_cracks) < _MAX_CRACKS and scores.z_scores.max() > _FIT_Z_SCORE:
            candidate = HoleCrack.create_radial(self.hole, self._kappa, *scores.best_candidate)
            # A candidate beside an accepted crack is the residual of a poor fit, not a second crack.
            if (
                accepted_cracks
                and abs(candidate.endpoints[0] - accepted_cracks[0].endpoints[0]) < self.hole.radius / 2
            ):
                break
            trial_cracks = [*accepted_cracks, candidate.refit(flow, accepted_cracks)]
            for index in [*range(len(trial_cracks))] * 2:
                trial_cracks[index] = trial_cracks[index].refit(
                    flow, trial_cracks[:index] + trial_cracks[index + 1 :]
                )
            if trial_cracks[-1].z_score < _DETECTION_Z_SCORE:
                break
            accepted_cracks, scores = trial_cracks, self._filter.compute_scores(flow, trial_cracks)
        # A field that the model does not describe, such as a composite's, has high scores at every angle.
        accepted_cracks = [
            crack
            for crack in accepted_cracks
            if crack.z_score
            > _DETECTION_Z_SCORE
            * np.interp(crack.parameters[0], scores.lengths, scores.excess_scatter) ** 1.5
        ]
        excess_scatter = float(scores.excess_scatter.max())
        tips = [
            crack.to_tip(flow, [other for other in accepted_cracks if other is not crack], excess_scatter)
            for crack in accepted_cracks
        ]
        return HoleSearchResult(tips, scores if accepted_cracks else initial_scores, excess_scatter < 2)

    def compute_detection_limit_px(self, scores: FilterScores, strain: float) -> float:
        """Return the length that is reliably detected at any angle, or inf if there is none.

        The crack is assumed perpendicular to the load. At length a, its leading amplitude is `strain` (1 +
        poisson) F sqrt(a / 2), where F is Bowie's factor.
        """
        lengths, poisson = scores.lengths, (3 - self._kappa) / (1 + self._kappa)
        bowie_factor = 0.6762 + 0.8734 / (0.3246 + lengths / self.hole.radius)
        amplitude = strain * (1 + poisson) * bowie_factor * np.sqrt(lengths / 2)
        margin = amplitude * scores.sensitivity.min(axis=1) / (_RELIABLE_Z_SCORE * scores.excess_scatter**1.5)
        margin = np.maximum.accumulate(margin)
        return float(np.interp(1, margin, lengths, right=np.inf))

"""Probability of detection, from inspections that are dependent within a specimen."""

from lambwatch.models.pod.curve import PodCurve
from lambwatch.models.pod.hit_miss import fit_hits
from lambwatch.models.pod.signal_response import ResponseModelError, fit_responses
from lambwatch.models.pod.trials import Trials

__all__ = ["PodCurve", "ResponseModelError", "Trials", "fit_hits", "fit_responses"]

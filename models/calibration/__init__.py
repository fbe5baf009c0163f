"""Multi-fidelity Bayesian calibration, after Absi and Mahadevan."""

from lambwatch.models.calibration.calibrate import Calibration, calibrate
from lambwatch.models.calibration.collocation import collocation_points
from lambwatch.models.calibration.datasets import Measurements, ModelRuns
from lambwatch.models.calibration.polynomial_chaos import Chaos
from lambwatch.models.calibration.priors import Prior

__all__ = ["Calibration", "Chaos", "Measurements", "ModelRuns", "Prior", "calibrate", "collocation_points"]

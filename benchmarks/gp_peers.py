"""Builds the two-fidelity models of SMT and emukit for gp_speed.py."""

import contextlib
import io

import numpy as np
from cpu_timing import measure_cpu_time

from lambwatch.models.array_types import Floats


def train_smt_model(x_low: Floats, y_low: Floats, x_high: Floats, y_high: Floats, fit_noise: bool = False):
    """Return the CPU seconds to train SMT's MFK from one start, and the model. It takes only one output."""
    from smt.applications.mfk import MFK

    model = MFK(n_start=1, eval_noise=fit_noise, print_global=False)
    model.set_training_values(x_low, y_low, name=0)
    model.set_training_values(x_high, y_high)
    # MFK prints every eigenvalue of a matrix that it cannot factorize.
    with contextlib.redirect_stdout(io.StringIO()):
        return measure_cpu_time(model.train)[0], model


def add_fidelity_column(x: Floats, level: int = 1) -> Floats:
    """Return `x` (n, d) as emukit's input, whose last column is the fidelity level."""
    return np.column_stack([x, np.full(len(x), level)])


def create_emukit_data(x_low: Floats, y_low: Floats, x_high: Floats, y_high: Floats) -> tuple[Floats, Floats]:
    return np.vstack([add_fidelity_column(x_low, 0), add_fidelity_column(x_high)]), np.vstack([y_low, y_high])


def create_emukit_model(x: Floats, y: Floats):
    """Return emukit's unfitted linear model with one start. The columns of `y` share its hyperparameters."""
    from emukit.model_wrappers.gpy_model_wrappers import GPyMultiOutputWrapper
    from emukit.multi_fidelity.kernels import LinearMultiFidelityKernel
    from emukit.multi_fidelity.models import GPyLinearMultiFidelityModel
    from GPy.kern import RBF

    model = GPyLinearMultiFidelityModel(x, y, LinearMultiFidelityKernel([RBF(1), RBF(1)]), 2)
    return GPyMultiOutputWrapper(model, 2, 1, verbose_optimization=False)

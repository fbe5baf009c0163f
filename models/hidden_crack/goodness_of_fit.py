"""A test of whether one semi-ellipse explains a field. The posterior alone cannot show that none does."""

from scipy.special import fdtrc

from lambwatch.models.hidden_crack.likelihood import Likelihood

_UNCONSTRAINED_MODE_COUNT = 14


def compute_lack_of_fit_p_value(likelihood: Likelihood, crack_squares: float, plane_index: int) -> float:
    """Return the p-value of an F test of the best crack against an unconstrained fit of the leading modes.

    `crack_squares` is the residual sum of squares of the best crack.
    """
    unconstrained_squares, residual_dof = likelihood.fit_unconstrained(
        plane_index, min(_UNCONSTRAINED_MODE_COUNT, likelihood.degrees_of_freedom // 4)
    )
    extra_dof = max(likelihood.degrees_of_freedom - residual_dof - 3, 1)
    return float(
        fdtrc(
            extra_dof,
            residual_dof,
            max(crack_squares - unconstrained_squares, 0)
            / extra_dof
            / ((unconstrained_squares + likelihood.squares_offset) / residual_dof + 1e-12),
        )
    )

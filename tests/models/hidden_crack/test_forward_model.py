import numpy as np
import pytest

from lambwatch.daemon.analysis.hidden_crack.method_comparison import (
    BAR,
    SLIT,
    X_MM,
    Z_MM,
    compute_cell_strains,
)
from lambwatch.models.hidden_crack.bar import Bar, Mesh
from lambwatch.models.hidden_crack.condensation import condense_bar
from lambwatch.models.hidden_crack.ellipse import (
    SemiEllipse,
    compute_cracked_fractions,
    compute_strip_centres_mm,
)
from lambwatch.models.hidden_crack.fracture import compute_newman_raju_intensity
from lambwatch.models.hidden_crack.reduced_basis import LOWER_BOUNDS, UPPER_BOUNDS, make_ellipses
from support.hidden_crack import get_condensed_bar, get_crack_family, load_reference_strain


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("name", "cracks"),
    [
        ("24x9.8_at_25", [(25, 9.8, 12)]),
        ("20x8_at_15", [(15, 8, 10)]),
        ("28x5_at_25", [(25, 5, 14)]),
        ("32x14_at_25", [(25, 14, 16)]),
        ("two_14x7_at_12_and_38", [(12, 7, 7), (38, 7, 7)]),
    ],
)
def test_strain_semi_ellipses_matches_finer_brick_mesh(data, name, cracks):
    assert (
        compute_relative_error(
            compute_cell_strains(get_condensed_bar(), *(SemiEllipse(*parameters) for parameters in cracks)),
            load_reference_strain(data, name),
        )
        < 0.025
    )


def test_strain_triangular_crack_matches_finer_brick_mesh(data):
    mesh = get_condensed_bar().mesh
    cracked = compute_cracked_fractions(mesh, 11 * (1 - np.abs(compute_strip_centres_mm(mesh) - 25) / 13))
    assert (
        compute_relative_error(
            1000 * get_condensed_bar().compute_strain(cracked, X_MM, Z_MM),
            load_reference_strain(data, "triangle_26x11_at_25"),
        )
        < 0.03
    )


def compute_stress_intensity(condensed, crack, growth=0.06):
    """Return K over the applied stress, in sqrt(mm), as the area-weighted RMS along the front.

    It is derived from the plane-strain energy release when the crack is scaled by 1 +/- `growth`.
    """
    mesh = condensed.mesh
    smaller, larger = (
        SemiEllipse(crack.centre_mm, crack.depth_mm * scale, crack.half_width_mm * scale)
        for scale in (1 - growth, 1 + growth)
    )
    energy = [
        mesh.area_mm2 @ condensed.solve_opening_mm(scaled_crack.compute_cracked_fractions(mesh))
        for scaled_crack in (smaller, larger)
    ]
    swept_mm2 = larger.compute_area_mm2(mesh.bar.width_mm) - smaller.compute_area_mm2(mesh.bar.width_mm)
    return float(np.sqrt((energy[1] - energy[0]) / swept_mm2 / (1 - mesh.bar.poisson**2)))


def test_opening_surface_crack_matches_newman_raju_intensity():
    along_front = compute_newman_raju_intensity(BAR, 9.8, 12, np.linspace(0, np.pi / 2, 200))
    assert compute_stress_intensity(get_condensed_bar(), SLIT) == pytest.approx(
        np.sqrt(np.mean(along_front**2)), rel=0.05
    )


def test_opening_edge_crack_in_strip_matches_handbook_intensity():
    # With no Poisson effect the problem is plane. Tada's K is 2.11 sqrt(pi a) at 0.4 of the thickness.
    strip = condense_bar(Mesh(Bar(4, 10, 0), 2, 100))
    assert compute_stress_intensity(strip, SemiEllipse(2, 4, 1e4)) == pytest.approx(
        2.11 * np.sqrt(4 * np.pi), rel=0.03
    )


def test_stiffness_rigid_motion_gives_no_force():
    x, y = (
        coordinate.ravel()
        for coordinate in np.meshgrid(
            get_condensed_bar().mesh.x_mm, get_condensed_bar().mesh.y_mm, indexing="ij"
        )
    )
    assert np.abs(get_condensed_bar().stiffness @ np.column_stack([x**0, x / 50, y / 24])).max() < 1e-6


def test_family_interpolated_fields_match_exact_solutions():
    parameters = np.random.default_rng(0).uniform(
        np.maximum(LOWER_BOUNDS, [0, -1.5, -9]), UPPER_BOUNDS, (30, 3)
    )
    interpolated = (
        get_crack_family().grid.interpolate(get_crack_family().basis, X_MM, Z_MM)
        @ get_crack_family().compute_coefficients(parameters).T
    )
    solved = [
        get_condensed_bar().compute_strain(
            make_ellipses(BAR, row).compute_cracked_fractions(get_condensed_bar().mesh), X_MM, Z_MM
        )
        for row in parameters
    ]
    errors = [compute_relative_error(interpolated[..., n], field) for n, field in enumerate(solved)]
    assert np.median(errors) < 0.015
    assert max(errors) < 0.07

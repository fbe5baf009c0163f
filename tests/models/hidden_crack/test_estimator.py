from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from lambwatch.daemon.analysis.hidden_crack.method_comparison import (
    SLIT,
    X_MM,
    Z_MM,
    add_strain_noise,
    compute_cell_strains,
)
from lambwatch.models.errors import DataError
from lambwatch.models.hidden_crack.bar import Bar, Mesh
from lambwatch.models.hidden_crack.condensation import condense_bar
from lambwatch.models.hidden_crack.ellipse import SemiEllipse
from lambwatch.models.hidden_crack.estimator import HiddenCrackEstimator
from lambwatch.models.hidden_crack.reduced_basis import CrackFamily
from lambwatch.models.hidden_crack.strain_field import StrainField
from support.hidden_crack import (
    contains_value,
    get_condensed_bar,
    get_crack_family,
    get_estimator,
    load_reference_strain,
)

NOISE_CASES = pytest.mark.parametrize("length_mm", [0, 2.5], ids=["white", "correlated"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def estimate_crack(field):
    return get_estimator().estimate(field, 1000)


@NOISE_CASES
@pytest.mark.slow
def test_estimate_paper_crack_is_sized_despite_plane_error(data, rng, length_mm):
    fields = [add_strain_noise(load_reference_strain(data), length_mm, rng) for _ in range(25)]
    sizes = [
        [result.area_mm2.estimate, result.width_mm.estimate, result.depth_mm.estimate]
        for result in map(estimate_crack, fields)
    ]
    assert np.median(sizes, axis=0) == pytest.approx([184.7, 24, 9.8], rel=0.06)
    for shift_mm in (-2, 2):
        depths = [
            estimate_crack(replace(field, z_mm=Z_MM + shift_mm)).depth_mm.estimate for field in fields[:9]
        ]
        assert np.median(np.abs(depths / np.array(sizes)[:9, 2] - 1)) < 0.1


@NOISE_CASES
@pytest.mark.slow
def test_estimate_random_cracks_are_detected_and_covered(rng, length_mm):
    depths_mm = rng.uniform(6, 16, 40)
    cracks = [
        SemiEllipse(rng.uniform(5, 45), depth_mm, depth_mm / rng.uniform(0.3, 1.3)) for depth_mm in depths_mm
    ]
    results = [
        estimate_crack(add_strain_noise(compute_cell_strains(get_condensed_bar(), crack), length_mm, rng))
        for crack in cracks
    ]
    assert np.median(np.abs([result.depth_mm.estimate for result in results] - depths_mm)) <= 0.45
    assert (
        np.mean(
            [
                contains_value(result.depth_mm, depth_mm)
                for result, depth_mm in zip(results, depths_mm, strict=True)
            ]
        )
        >= 0.88
    )
    assert np.mean([result.classification == "crack" for result in results]) >= 0.93
    assert np.mean([bool(result.misfit_reason) for result in results]) <= 0.1


@NOISE_CASES
@pytest.mark.slow
def test_estimate_noise_with_offset_is_undamaged(rng, length_mm):
    results = [
        estimate_crack(add_strain_noise(0 * X_MM + rng.normal(0, 200), length_mm, rng)) for _ in range(50)
    ]
    assert not any(result.classification == "crack" for result in results)
    assert np.mean([result.classification == "sound" for result in results]) >= 0.9
    assert all(result.depth_mm.low == 0 < result.depth_mm.high for result in results)
    assert np.median([result.noise.microstrain for result in results]) == pytest.approx(26, rel=0.12)


def test_estimate_noise_free_field_is_classified_and_sized(data):
    assert estimate_crack(StrainField(X_MM, Z_MM, 0 * X_MM)).classification == "sound"
    result = estimate_crack(StrainField(X_MM, Z_MM, load_reference_strain(data, "20x8_at_15")))
    assert contains_value(result.depth_mm, 8)
    assert contains_value(result.centre_mm, 15)
    assert result.misfit_reason is None
    assert result.outline.depth_mm.max() == pytest.approx(8, abs=0.4)


def test_estimate_extreme_noise_is_unsure(rng):
    result = estimate_crack(StrainField(X_MM, Z_MM, rng.normal(0, 5000, X_MM.shape)))
    assert (result.classification, result.visible_depth_mm) == ("unsure", None)


def test_estimate_noise_free_two_cracks_reports_both_outlines(data):
    result = estimate_crack(StrainField(X_MM, Z_MM, load_reference_strain(data, "two_14x7_at_12_and_38")))
    assert "two cracks" in result.misfit_reason
    centres_mm = [np.average(outline.x_mm, weights=outline.depth_mm) for outline in result.pair_outlines]
    assert centres_mm == pytest.approx([12, 38], abs=1)
    assert [outline.depth_mm.max() for outline in result.pair_outlines] == pytest.approx([7, 7], abs=1)


@pytest.mark.parametrize("length_mm", [0, 2], ids=["white", "correlated"])
def test_estimate_noisy_two_cracks_reports_two(data, rng, length_mm):
    strain = load_reference_strain(data, "two_14x7_at_12_and_38")
    results = [estimate_crack(add_strain_noise(strain, length_mm, rng)) for _ in range(8)]
    assert sum(len(result.pair_outlines) == 2 for result in results) >= 7


def test_estimate_unequal_cracks_reports_two(rng):
    strain = compute_cell_strains(get_condensed_bar(), SemiEllipse(14, 11, 10), SemiEllipse(40, 8, 8))
    left, right = estimate_crack(add_strain_noise(strain, 2, rng)).pair_outlines
    assert left.depth_mm.max() > right.depth_mm.max()


@pytest.mark.slow
def test_estimate_two_cracks_with_ambiguous_trend_is_never_undamaged(data):
    strain, rng = load_reference_strain(data, "two_14x7_at_12_and_38"), np.random.default_rng(7)
    results = [estimate_crack(add_strain_noise(strain, 4, rng)) for _ in range(20)]
    assert not any(result.classification == "sound" for result in results)
    assert sum(bool(result.pair_outlines) for result in results) >= 13


def test_estimate_anisotropic_noise_is_undamaged(rng):
    for _ in range(3):
        noise = gaussian_filter(rng.standard_normal((35, 45)), (0.6, 1.5))[10:-10, 10:-10]
        result = estimate_crack(StrainField(X_MM, Z_MM, 26 * noise / noise.std()))
        assert result.classification == "sound"
        assert result.noise.kernel.x_length_mm == pytest.approx(2 * np.sqrt(2) * 1.5, rel=0.15)
        assert result.noise.kernel.z_length_mm < 2


def test_estimate_deep_crack_from_other_mesh_in_smooth_noise_is_unbiased(data, rng):
    strain = load_reference_strain(data, "32x14_at_25")
    results = [estimate_crack(add_strain_noise(strain, 4, rng)) for _ in range(7)]
    assert np.median([result.depth_mm.estimate for result in results]) == pytest.approx(14, abs=0.5)
    assert sum(bool(result.misfit_reason) for result in results) <= 1


def test_estimate_crack_beyond_max_depth_is_detected_with_misfit(rng):
    result = estimate_crack(
        add_strain_noise(compute_cell_strains(get_condensed_bar(), SemiEllipse(25, 22, 20)), 0, rng)
    )
    assert result.classification == "crack"
    assert result.misfit_reason


@pytest.mark.parametrize(
    ("point_count", "half_span_mm", "plane_mm"), [(300, 30, 0), (20_000, 30, 14), (8000, 200, -120)]
)
def test_estimate_scattered_points_locates_plane(rng, point_count, half_span_mm, plane_mm):
    x_mm, z_mm = rng.uniform(0, 50, point_count), rng.uniform(-half_span_mm, half_span_mm, point_count)
    strain = 1000 * get_condensed_bar().compute_strain(
        SLIT.compute_cracked_fractions(get_condensed_bar().mesh), x_mm, z_mm - plane_mm
    ) + rng.normal(0, 26, point_count)
    strain[(x_mm > 30) & (x_mm < 36)] = np.nan
    result = estimate_crack(StrainField(x_mm, z_mm, strain))
    assert result.plane_mm.estimate == pytest.approx(plane_mm, abs=0.5)
    assert result.area_mm2.estimate == pytest.approx(184.7, rel=0.06)


@pytest.mark.parametrize("trend", [4 * X_MM, 3 * Z_MM, -3 * Z_MM, 20 * Z_MM - 6 * X_MM], ids=range(4))
def test_estimate_linear_trend_does_not_change_classification(data, rng, trend):
    assert estimate_crack(add_strain_noise(trend, 0, rng)).classification == "sound"
    result = estimate_crack(add_strain_noise(load_reference_strain(data) + trend, 0, rng))
    assert result.classification == "crack"
    assert result.area_mm2.estimate == pytest.approx(184.7, rel=0.15)


def test_estimate_outlier_does_not_change_result(data, rng):
    spike = np.where((X_MM == 25) & (Z_MM == 1), -3000, 0)
    assert estimate_crack(add_strain_noise(spike, 0, rng)).classification == "sound"
    assert contains_value(
        estimate_crack(add_strain_noise(load_reference_strain(data) + spike, 0, rng)).depth_mm, 9.8
    )


def test_estimate_fatigue_prior_narrows_depth_interval(rng):
    field = add_strain_noise(compute_cell_strains(get_condensed_bar(), SemiEllipse(25, 9, 9.2)), 3, rng)
    any_shape_depth = estimate_crack(field).depth_mm
    fatigue_depth = HiddenCrackEstimator(get_crack_family(), "fatigue").estimate(field, 1000).depth_mm
    assert contains_value(fatigue_depth, 9)
    assert fatigue_depth.high - fatigue_depth.low < 0.7 * (any_shape_depth.high - any_shape_depth.low)


def test_estimate_other_bar_and_load_gives_depth(rng):
    bar = Bar(6, 8, 0.35)
    coarse_model = condense_bar(Mesh.from_bar(bar, 14))
    x_mm, z_mm = np.meshgrid(np.arange(0.25, 6, 0.5), np.arange(-9, 9, 0.5))
    strain = 2500 * coarse_model.compute_strain(
        SemiEllipse(2, 2.5, 3).compute_cracked_fractions(coarse_model.mesh), x_mm, z_mm
    )
    progress_values = []
    result = HiddenCrackEstimator(CrackFamily.build(bar, progress_values.append)).estimate(
        StrainField(x_mm, z_mm, strain + rng.normal(0, 26, strain.shape)), 2500
    )
    assert result.depth_mm.estimate == pytest.approx(2.5, rel=0.1)
    assert progress_values == sorted(progress_values)
    assert progress_values[-1] == 1


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        (StrainField(X_MM - 25, Z_MM, X_MM), "measured from one edge"),
        (StrainField(X_MM, Z_MM / 1000, X_MM), "too little"),
        (StrainField(X_MM, Z_MM + 500, X_MM), "no point is within 60 mm of the expected crack plane"),
        (StrainField(X_MM, Z_MM, X_MM * np.nan), "0 points"),
        (StrainField(X_MM, Z_MM, X_MM[1:]), "differ in length"),
    ],
)
def test_estimate_invalid_field_raises_with_cause(field, cause):
    with pytest.raises(DataError, match=cause):
        estimate_crack(field)

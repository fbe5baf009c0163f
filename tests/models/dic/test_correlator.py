import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lambwatch.models.dic import Correlator, strain
from lambwatch.models.dic.correlator import MAX_POINTS
from lambwatch.models.dic.image_input import MAX_PIXELS
from lambwatch.models.errors import DataError, SignalError
from support.speckle import compute_errors_px, make_inverse_map, render_speckle_image

REFERENCE = render_speckle_image()


@settings(max_examples=15)
@given(st.integers(11, 50), st.integers(3, 40), st.complex_numbers(max_magnitude=6), st.floats(-0.04, 0.04))
def test_correlate_small_motion_is_accurate_for_any_subset_and_step(subset, step, shift, stretch):
    inverse_map = make_inverse_map(shift, 1, stretch)
    field = Correlator(REFERENCE, subset, step).correlate(render_speckle_image(inverse_map))
    assert field.valid.mean() > 0.6
    assert np.median(compute_errors_px(field, inverse_map)) < 0.4 / subset
    assert compute_errors_px(field, inverse_map).max() < 0.3


@pytest.mark.parametrize(
    "inverse_map",
    [
        make_inverse_map(83.3 - 41.7j),
        make_inverse_map(5, 25),
        make_inverse_map(0, 97),
        make_inverse_map(0, 180),
        make_inverse_map(9, 0, 0.2),
    ],
)
def test_correlate_large_motion_converges_without_initial_guess(inverse_map):
    field = Correlator(REFERENCE).correlate(render_speckle_image(inverse_map))
    assert field.valid.mean() > 0.35
    assert compute_errors_px(field, inverse_map).max() < 0.05


@pytest.mark.parametrize(
    "gradient",
    [
        (0.06, 0, 0, 0),
        (0.07, 0, 0, 0),
        (0, 0, -0.06, 0.28),
        (0, 0.28, 0, -0.2),
        (0, -0.32, 0, 0),
        (0.03, 0.2, 0.05, 0),
    ],
)
def test_correlate_gradient_near_limit_of_two_pass_resampling_is_accurate(gradient):
    correlator, centre = Correlator(REFERENCE), 120 + 100j
    for fraction in (0.25, 0.5, 0.75, 1):
        (a, b), (c, d) = np.linalg.inv(np.eye(2) + fraction * np.reshape(gradient, (2, 2)))

        def inverse_map(z, x_factor=complex(a, c), y_factor=complex(b, d)):
            return centre + x_factor * (z - centre).real + y_factor * (z - centre).imag

        field = correlator.correlate(render_speckle_image(inverse_map))
    assert field.valid.mean() > 0.6
    assert compute_errors_px(field, inverse_map).max() < 0.05


def test_correlate_dark_specimen_beside_saturated_background_is_accurate():
    inverse_map, shape = make_inverse_map(0.3 + 0.6j), (80, 1000)
    reference, image = (
        np.pad(pixels.astype(np.uint16), ((0, 0), (0, 500)), constant_values=65_535)
        for pixels in (render_speckle_image(shape=shape), render_speckle_image(inverse_map, shape))
    )
    field = Correlator(reference).correlate(image)
    field = field.exclude_points(field.x > 950)
    assert field.valid[field.x <= 950].all()
    assert compute_errors_px(field, inverse_map).max() < 0.03


def test_correlate_separated_halves_matches_both():
    def inverse_map(z):
        return np.where(z.imag < 100, z + 12j + 50, z - 12j)

    image = render_speckle_image(inverse_map)
    image[88:112] = 8
    field = Correlator(REFERENCE).correlate(image)
    assert field.valid[(field.y > 30) & (field.y < 80) & (field.x > 70)].all()
    assert field.valid[(field.y > 120) & (field.y < 170)].all()
    assert compute_errors_px(field, inverse_map).max() < 0.5


def test_correlate_unmatched_points_are_invalid_until_they_match_again():
    correlator, image = Correlator(REFERENCE), render_speckle_image(make_inverse_map(3.4, 0, 0.02))
    image[60:140, 70:170] = render_speckle_image(seed=1)[60:140, 70:170]
    field = correlator.correlate(image)
    assert not field.valid[(abs(field.x - 117) < 45) & (abs(field.y - 100) < 35)].any()
    assert compute_errors_px(field, make_inverse_map(3.4, 0, 0.02)).max() < 0.5
    for values in (field.u, field.v, strain(field).exx):
        assert np.array_equal(np.isfinite(values), field.valid)
    assert correlator.correlate(render_speckle_image(noise_seed=1)).valid.all()


@pytest.mark.parametrize("subset", [9, 15, 31])
def test_correlate_different_specimen_has_no_valid_points(subset):
    assert not Correlator(REFERENCE, subset).correlate(render_speckle_image(seed=2)).valid.any()


def test_update_reference_large_strain_keeps_initial_coordinates():
    correlator = Correlator(REFERENCE)
    initial_field = correlator.correlate(REFERENCE)
    for stage in range(1, 7):
        inverse_map = make_inverse_map(1.3 * stage, 2 * stage, 0.1 * stage)
        field = correlator.update_reference(render_speckle_image(inverse_map))
    assert np.array_equal(field.x, initial_field.x)
    assert field.valid.mean() > 0.35
    assert compute_errors_px(field, inverse_map).max() < 0.1
    assert np.nanmedian(strain(field).eyy) == pytest.approx((1.6**2 - 1) / 2, rel=0.005)


def test_update_reference_lost_points_are_recovered():
    correlator = Correlator(REFERENCE)
    assert not correlator.update_reference(render_speckle_image(make_inverse_map(40.5))).valid[:, -3:].any()
    field = correlator.correlate(render_speckle_image(make_inverse_map(0.25)))
    assert field.valid[:, -3:].all()
    assert compute_errors_px(field, make_inverse_map(0.25)).max() < 0.05


@pytest.mark.parametrize("update", [False, True])
def test_correlate_thin_mask_separates_crack_faces(update):
    def inverse_map(z):
        return z - 0.3 * np.sign(z.imag - 104.5)

    mask = np.full((*REFERENCE.shape, 3), 255, dtype=np.uint8)
    mask[104:106] = 3
    correlator = Correlator(REFERENCE, mask=mask)
    if update:
        correlator.update_reference(render_speckle_image(make_inverse_map(2j)))
    field = correlator.correlate(render_speckle_image(inverse_map))
    assert field.valid[:, 1:-1].all()
    assert compute_errors_px(field, inverse_map).max() < 0.04
    assert np.nanmax(np.abs(strain(field).exy)) < 5e-4


@pytest.mark.parametrize(("contrast", "shift"), [(0.03, 0.4), (1, 6.4)])
def test_correlate_background_in_hole_is_invalid(contrast, shift):
    y, x = np.indices((300, 300))

    def render_scene(shift_px):
        plate = render_speckle_image(make_inverse_map(shift_px), (300, 300))
        background = contrast * render_speckle_image(shape=(300, 300), seed=5)
        return np.where(np.hypot(x - 150 - shift_px, y - 150) < 60, background, plate)

    field = Correlator(render_scene(0)).correlate(render_scene(shift))
    centre_distance = np.hypot(field.x - 150, field.y - 150)
    assert not field.valid[centre_distance < 55].any()
    assert field.valid[(centre_distance > 85) & (field.x < 270)].all()


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image.astype(np.uint16) * 257,
        lambda image: image.astype(np.uint16) * 4 + 30_000,
        lambda image: np.dstack([image, image, 0 * image, np.full_like(image, 255)]),
        lambda image: np.asfortranarray(image / 255),
    ],
)
def test_correlate_any_bit_depth_or_colour_gives_same_field(convert):
    image = render_speckle_image(make_inverse_map(0.3 + 1.6j))
    field = Correlator(convert(REFERENCE)).correlate(convert(image))
    assert field.u == pytest.approx(Correlator(REFERENCE).correlate(image).u, abs=1e-3)


def test_correlate_multiple_threads_gives_same_field():
    reference, image = (
        render_speckle_image(shape=(400, 200)),
        render_speckle_image(make_inverse_map(7.3, 2), (400, 200)),
    )
    serial_field, parallel_field = (
        Correlator(reference, threads=threads).correlate(image) for threads in (1, 3)
    )
    assert np.array_equal(serial_field.valid, parallel_field.valid)
    assert parallel_field.u == pytest.approx(serial_field.u, abs=0.005, nan_ok=True)


@pytest.mark.parametrize("noise", [0, 2])
def test_correlator_textureless_image_raises(noise):
    blank = np.random.default_rng(0).normal(100, noise, REFERENCE.shape)
    with pytest.raises(SignalError, match="the reference image has no texture"):
        Correlator(blank)
    with pytest.raises(SignalError, match="the image has no texture"):
        Correlator(REFERENCE).correlate(blank)


def test_correlator_shaded_textureless_image_raises():
    y, x = np.indices(REFERENCE.shape)
    with pytest.raises(SignalError, match="no texture"):
        Correlator(np.random.default_rng(0).normal(60 + x / 2 + y / 4, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: Correlator(REFERENCE).correlate(REFERENCE.T),
            "is 200 x 240 pixels, but the reference is 240 x 200",
        ),
        (
            lambda: Correlator(np.broadcast_to(0, (10_000, MAX_PIXELS // 9_000))),
            "limit is 80 megapixels",
        ),
        (lambda: Correlator(np.zeros((2100, 2100)), step=1), f"from 1 to {MAX_POINTS:,}"),
        (lambda: Correlator(REFERENCE, subset=301), "give 0 points"),
        (lambda: Correlator(REFERENCE, step=0), "step must be a whole number"),
        (lambda: Correlator(REFERENCE[0]), "rows and columns"),
        (lambda: Correlator(np.where(REFERENCE > 200, np.nan, 1)), "not finite"),
        (lambda: Correlator(REFERENCE, mask=np.ones((3, 3))), "the mask must be"),
        (lambda: Correlator(REFERENCE, mask=0 * REFERENCE), "inside the mask"),
    ],
)
def test_correlator_invalid_input_raises_with_cause(call, message):
    with pytest.raises(DataError, match=message):
        call()

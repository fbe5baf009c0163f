"""Detection of crack paths in a gridded field, as narrow strain ridges with a displacement jump."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from lambwatch.models.array_types import Bools, Complexes, Floats
from lambwatch.models.dic.crack.geometry import sample_bilinear

MAD_TO_SD = 1.48
"""The standard deviation of a normal distribution over its median absolute deviation."""
_MAX_RIDGE_WIDTH_CELLS = 13
MIN_RIDGE_LENGTH_CELLS = 5
_THRESHOLD_SDS = 7.0
_CREST_HEIGHT_RATIO = 0.2
_MAX_RIDGES = 12
_EDGE_CRACK_OPENING_FACTOR = 5.8
"""The mouth opening of an edge crack is this factor times its length times the strain."""
OPENING_PER_HEIGHT = 4
"""The opening, in cells, that produces a ridge of unit height."""


@dataclass(frozen=True, eq=False)
class Ridge:
    """A line of high strain across which the displacement is discontinuous. Lengths are in grid cells."""

    path: Complexes
    """Points as column + i row."""
    half_width: float
    """The distance from the path over which the measurement blurs the jump."""
    opening: float
    is_tip: tuple[bool, bool]
    """Whether the first and the last point of the path are crack tips inside the material."""


def find_ridges(displacement: Complexes, material: Bools) -> tuple[list[Ridge], float]:
    """Return the ridges, longest first, and the smallest opening that would be detected.

    `displacement` is in cells and has no NaN. It and the mask `material` have the grid's shape.
    """
    height, threshold = compute_ridge_height(displacement, material)
    labels, label_count = ndimage.label((height > threshold) & material, np.ones((3, 3)))
    masked_displacement, ridges = np.where(material, displacement, np.nan), []
    for label in np.argsort(-np.bincount(labels.ravel())[1:])[: min(label_count, _MAX_RIDGES)] + 1:
        # Keep only the crest, because a wide-open crack also strains the plate around it.
        crest = (labels == label) & (
            height > _CREST_HEIGHT_RATIO * ndimage.maximum_filter(height, _MAX_RIDGE_WIDTH_CELLS)
        )
        rows, columns = np.nonzero(crest)
        if len(rows) and (
            ridge := _trace_ridge(columns + 1j * rows, height[crest], masked_displacement, threshold)
        ):
            ridges.append(ridge)
    ridges.sort(key=lambda ridge: -abs(ridge.path[-1] - ridge.path[0]))
    return ridges, float(OPENING_PER_HEIGHT * max(threshold, height[material].max() / 2))


def compute_ridge_height(displacement: Complexes, material: Bools) -> tuple[Floats, float]:
    """Return the principal strain above its local background, and the detection threshold for a ridge."""
    (uy, ux), (vy, vx) = (
        np.gradient(ndimage.gaussian_filter(component, 0.7, mode="nearest"))
        for component in (displacement.real, displacement.imag)
    )
    strain = (ux + vy) / 2 + np.hypot(ux - vy, uy + vx) / 2
    strain = strain[
        tuple(ndimage.distance_transform_edt(~material, return_distances=False, return_indices=True))
    ]
    height = strain - ndimage.grey_opening(strain, size=(_MAX_RIDGE_WIDTH_CELLS, _MAX_RIDGE_WIDTH_CELLS))
    median_height = np.median(height[material])
    threshold = median_height + _THRESHOLD_SDS * MAD_TO_SD * np.median(
        np.abs(height[material] - median_height)
    )
    threshold = max(threshold, 0.5 * abs(np.median(strain[material])), 1e-6)
    return height, float(threshold)


def compute_detection_limit(detectable_opening: float, strain: float) -> float:
    """Return the length of an edge crack whose mouth opens by twice `detectable_opening`, both in cells."""
    return max(MIN_RIDGE_LENGTH_CELLS, 2 * detectable_opening / (_EDGE_CRACK_OPENING_FACTOR * strain))


def _trace_ridge(
    z: Complexes, height: Floats, masked_displacement: Complexes, threshold: float
) -> Ridge | None:
    """Fit a path to the crest cells `z`. Return None if it is too short or is not a displacement jump."""
    axis = np.exp(0.5j * np.angle(np.square(z - z.mean()).sum()))
    s = z / axis
    extent = np.ptp(s.real)
    if extent < MIN_RIDGE_LENGTH_CELLS - 1:
        return None
    segment_count = int(np.clip(extent / 4, 2, 40))
    segment = np.minimum(
        ((s.real - s.real.min()) / extent * segment_count).astype(np.int64), segment_count - 1
    )
    weight = np.bincount(segment, height, segment_count) + 1e-300
    centre_offset = np.bincount(segment, height**3 * s.imag, segment_count) / (
        np.bincount(segment, height**3, segment_count) + 1e-300
    )
    width = np.sqrt(
        np.bincount(segment, height * (s.imag - centre_offset[segment]) ** 2, segment_count) / weight
    )
    centre_offset = ndimage.gaussian_filter1d(
        ndimage.median_filter(centre_offset, 3, mode="nearest"), 1, mode="nearest"
    )
    distances = s.real.min() + extent * np.array(
        [0, *((np.arange(segment_count) + 0.5) / segment_count)[1:-1], 1]
    )
    path, half_width = (distances + 1j * centre_offset) * axis, 1.5 + 2 * float(np.median(width))
    line = np.interp(np.linspace(0, 1, 25), (distances - distances[0]) / extent, path)
    openings = np.array(
        [
            measure_opening(masked_displacement, line, axis, half_width * factor)
            for factor in (1, 2, 1.5, 2.5, 3, 4)
        ]
    )
    # The jump is the part of the opening that the strain on either side does not explain.
    elastic_opening, jump = openings[1] - openings[0], 2 * openings[0] - openings[1]
    is_finite = np.isfinite(jump)
    if is_finite.sum() < 10 or np.median(jump[is_finite]) < max(
        threshold, np.median(np.abs(elastic_opening[is_finite]))
    ):
        return None
    # The opening decays with distance around an outlier or a ripple, but persists across a crack.
    median_openings = [np.nanmedian(values) for values in openings if np.isfinite(values).sum() >= 10]
    if min(median_openings) < 0.6 * median_openings[0]:
        return None
    # A crack closes towards its tip, which distinguishes a tip from a mouth outside the field.
    jump_by_third = [np.median(third) for third in np.array_split(jump[is_finite], 3)]
    extension = axis * np.arange(1, half_width + 1)
    starts_at_tip, ends_at_tip = (
        bool(
            np.isfinite(_sample_field(masked_displacement, path[end] + sign * extension)).all()
            and jump_by_third[end] < 0.95 * max(jump_by_third)
        )
        for end, sign in ((0, -1), (-1, 1))
    )
    return Ridge(
        path, half_width, float(ndimage.median_filter(jump[is_finite], 7).max()), (starts_at_tip, ends_at_tip)
    )


def measure_opening(field: Complexes, line: Complexes, axis: complex, offset: float) -> Floats:
    """Return the separation, normal to `axis`, of the points at `offset` on either side of `line`."""
    return np.asarray(
        (
            (
                _sample_field(field, line + 1j * axis * offset)
                - _sample_field(field, line - 1j * axis * offset)
            )
            / axis
        ).imag
    )


def _sample_field(field: Complexes, z: Complexes) -> Complexes:
    return sample_bilinear(field.real, z) + 1j * sample_bilinear(field.imag, z)

"""Detection of a crack's origin in the reference image: a hole, a specimen edge or a notch root."""

import numpy as np
from scipy import ndimage

from lambwatch.models.array_types import Bools, Complexes, Floats
from lambwatch.models.dic.crack.analytic_fields import Hole
from lambwatch.models.dic.crack.geometry import sample_bilinear
from lambwatch.models.dic.smoothed_image import SmoothedImage

_SECTOR_COUNT, _RAYS_PER_SECTOR = 24, 16
_PROFILE_STEP_PX = 0.25


def find_hole(reference: SmoothedImage, material: Bools) -> Hole | None:
    """Return the largest circular gap in `material` that is at least half in view, or None."""
    coarse_material = material[1::2, 1::2]
    labels, _ = ndimage.label(~coarse_material)
    boundary_labels = labels * ndimage.binary_dilation(coarse_material)
    for label in np.argsort(-np.bincount(labels.ravel())[1:])[:8] + 1:
        rows, columns = np.nonzero(boundary_labels == label)
        if len(rows) < 24:
            continue
        hole = _fit_circle(2 * (columns + 1j * rows) + (1 + 1j))
        if hole.sd > 3 + 0.02 * hole.radius or hole.radius > max(material.shape):
            continue
        for search_px in (14, 4, 3):
            edge_points = _find_edge_points(reference, hole, search_px)
            if len(edge_points) < _SECTOR_COUNT / 2:
                break
            hole = _fit_circle(edge_points)
        else:
            if hole.sd < 0.5 + 0.005 * hole.radius:
                return hole
    return None


def _fit_circle(z: Complexes) -> Hole:
    """Fit |z|^2 = 2 x Re(z) + 2 y Im(z) + constant by least squares, for a circle centred at (x, y)."""
    design = np.column_stack([2 * z.real, 2 * z.imag, np.ones(len(z))])
    x, y, constant = np.linalg.lstsq(design, np.abs(z) ** 2)[0]
    radius = float(np.sqrt(constant + x * x + y * y))
    return Hole(complex(x, y), radius, float(np.std(np.abs(z - complex(x, y)))))


def _find_edge_points(reference: SmoothedImage, hole: Hole, search_px: int) -> Complexes:
    """Return, per sector, where the intensity first passes halfway from the hole's to the specimen's."""
    angles = (
        (np.arange(_SECTOR_COUNT * _RAYS_PER_SECTOR) + 0.5).reshape(_SECTOR_COUNT, _RAYS_PER_SECTOR)
        * 2
        * np.pi
        / (_SECTOR_COUNT * _RAYS_PER_SECTOR)
    )
    radii = hole.radius + np.arange(-min(search_px, hole.radius), search_px, _PROFILE_STEP_PX)
    rays = sample_bilinear(reference, hole.centre + np.exp(1j * angles)[..., None] * radii)
    points = []
    for angle, profile in zip(angles.mean(axis=1), np.abs(rays - rays[..., :1]).mean(axis=1), strict=True):
        if np.isfinite(profile).all() and (threshold := profile[-6:].mean() / 2) > 0:
            points.append(
                np.exp(1j * angle) * (radii[0] + _PROFILE_STEP_PX * _find_crossing(profile, threshold))
            )
    return hole.centre + np.array(points, dtype=np.complex128)


def _find_crossing(profile: Floats, threshold: float) -> float:
    """Return the fractional index at which `profile` first exceeds `threshold`."""
    index = max(int(np.argmax(profile > threshold)), 1)
    return float(index - (profile[index] - threshold) / (profile[index] - profile[index - 1] + 1e-12))


def find_crack_root(
    reference: SmoothedImage, material: Bools, path: Complexes, search_px: float
) -> tuple[Complexes, float] | None:
    """Return `path` starting at the material's boundary, and the standard deviation of that start.

    The search begins `search_px` before the path and follows it while the image is textureless, so a narrow
    notch is not counted as crack. Returns None if the boundary is out of view.
    """
    backward = path[0] - path[min(2, len(path) - 1)]
    extended_path = np.append(path[0] + backward / abs(backward) * search_px, path)
    knots = np.append(0, np.cumsum(np.abs(np.diff(extended_path))))
    distances = np.arange(0, knots[-1], _PROFILE_STEP_PX)
    z, normal = np.interp(distances, knots, extended_path), 1j * backward / abs(backward)
    offsets = sorted(range(-8, 9, 2), key=abs)
    contrast = float(reference[::5, ::5][material[::5, ::5]].std())
    starts = [
        _find_material_start(reference, material, contrast, z + normal * offset, normal) for offset in offsets
    ]
    if starts[0] is None:
        return None
    # The path is accurate to a few pixels only, and may lie in the wall of a notch.
    depths = np.array([start[0] if start else 0 for start in starts])
    deepest = np.flatnonzero(depths > depths.max() - 1.5)
    is_notch = depths.max() > depths[0] + 10
    depth, sd = (starts[deepest[0]] if is_notch else None) or starts[0]
    root = np.interp(depth, distances, z) + normal * is_notch * np.mean(np.array(offsets)[deepest])
    return np.append(root, extended_path[knots > min(depth + 5, knots[-1] - 1e-6)]), sd


def _find_material_start(
    reference: SmoothedImage, material: Bools, contrast: float, z: Complexes, normal: complex
) -> tuple[float, float] | None:
    """Return the distance along the line `z` at which material starts, and its standard deviation.

    `contrast` is the standard deviation of the speckle pattern.
    """
    strip = sample_bilinear(reference, z + normal * np.arange(-1.5, 2)[:, None])
    background_indices = np.flatnonzero(
        (sample_bilinear(material.view(np.uint8), z) == 0) & np.isfinite(strip).all(axis=0)
    )
    if len(background_indices) < 12 / _PROFILE_STEP_PX:
        return None
    background = strip[:, background_indices[0] : background_indices[0] + round(4 / _PROFILE_STEP_PX)]
    profile = np.abs(strip[:, background_indices[0] :] - background.mean()).mean(axis=0)
    min_contrast = max(6 * background.std(), 0.15 * contrast)
    if not (profile > min_contrast).any():
        return None
    first_index = int(np.argmax(profile > min_contrast))
    edge_contrast = profile[first_index : first_index + round(2 / _PROFILE_STEP_PX)].max()
    # A dark speckle at the edge can shift it by the speckle's size, so low contrast increases the
    # uncertainty.
    distance = _PROFILE_STEP_PX * (
        background_indices[0] + _find_crossing(profile, max(edge_contrast / 2, min_contrast))
    )
    return distance, 0.5 if edge_contrast > 3 * min_contrast else 2.0

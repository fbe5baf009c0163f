"""Speckle images with a known motion. Points are complex, x + iy."""

import asyncio

import numpy as np
from scipy import ndimage

from lambwatch.simulators import SimulatedCamera

IMAGE_CENTRE = 120 + 100j


def render_speckle_image(
    inverse_map=lambda z: z, shape=(200, 240), seed=0, material_fraction=None, noise=1.0, noise_seed=0
):
    """Render a uint8 speckle image in which pixel z shows the point `inverse_map(z)` of the pattern.

    `material_fraction(z)` is the fraction of a point that is specimen; the rest is dark background.
    """
    margin = max(shape) // 2
    pattern = ndimage.gaussian_filter(
        np.random.default_rng(seed).standard_normal(np.add(shape, 2 * margin)), 1.4
    )
    y, x = np.indices(shape)
    z = inverse_map(x + 1j * y)
    intensity = 130 + 90 * np.tanh(
        ndimage.map_coordinates(pattern / pattern.std(), [z.imag + margin, z.real + margin])
    )
    if material_fraction:
        intensity = 8 + (intensity - 8) * material_fraction(z)
    intensity += np.random.default_rng([seed, noise_seed, int(intensity.sum())]).normal(0, noise, shape)
    return np.clip(np.rint(intensity), 0, 255).astype(np.uint8)


def compute_errors_px(field, inverse_map):
    """Return the distance between each valid point and the point of the pattern that it was matched to."""
    z = field.x + 1j * field.y
    return np.abs(inverse_map(z + field.u + 1j * field.v) - z)[field.valid]


def make_edge_crack_map(tip, amplitude, direction=1, kappa=2.0):
    """Return the inverse map of a mode I crack whose displacement is about `amplitude` sqrt(r)."""

    def inverse_map(z):
        s = (z - tip) / direction
        r, angle = np.abs(s), np.angle(s)
        return z - direction * amplitude * np.sqrt(r) * (kappa - np.cos(angle)) * np.exp(0.5j * angle)

    return inverse_map


class SynchronousCamera:
    """A synchronous wrapper of the simulated camera."""

    def __init__(self, specimen, **options):
        self.specimen, self.camera = specimen, SimulatedCamera(specimen, specimen.seed, **options)
        asyncio.run(self.camera.connect())

    def capture_image(self, crack_mm, load_kn):
        """Return the pixels of an image of the specimen at this crack length and load."""
        self.specimen.crack_mm, self.specimen.load_kn = crack_mm, load_kn
        image = asyncio.run(self.camera.capture())
        self.mm_per_px = image.mm_per_px
        return image.pixels


def get_detected_hole_px(gauge):
    """Return the x, y and radius of the hole that `gauge` detected in its reference image."""
    hole = gauge._detector.hole
    return hole.centre.real, hole.centre.imag, hole.radius


def make_inverse_map(shift=0, degrees=0, stretch=0):
    """Return the inverse map of a shift, a rotation about the image centre and a stretch along y."""

    def inverse_map(z):
        s = (z - IMAGE_CENTRE - shift) * np.exp(-1j * np.radians(degrees))
        return IMAGE_CENTRE + s.real + 1j * s.imag / (1 + stretch)

    return inverse_map

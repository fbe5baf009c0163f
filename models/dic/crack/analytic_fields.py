"""Closed-form plane-elasticity displacement fields, which are the basis functions of the crack fits.

Each `compute_*_basis` function takes points z of shape (points,), and returns complex displacements of shape
(terms, points). They follow from the Kolosov-Muskhelishvili potentials phi and psi:

    2 mu (u + iv) = kappa phi - z conj(phi') - conj(psi)

A crack along the real axis has phi = c F and psi = conj(c) F - c z F', with c = 1 in mode I and c = -i in
mode II. `direction` is the unit vector along which a crack would extend.
"""

from dataclasses import dataclass

import numpy as np

from lambwatch.models.array_types import Complexes, Floats

DEFAULT_POISSON = 0.3
_MODE_FACTORS = np.array([1, -1j])[:, None, None]


@dataclass(frozen=True)
class Hole:
    """A circular hole, in pixels."""

    centre: complex
    radius: float
    sd: float = 0.0
    """The standard deviation of the position of its edge."""

    def compute_edge_point(self, angle: float) -> complex:
        """Return the point of the edge at `angle`, in radians."""
        return complex(self.centre + self.radius * np.exp(1j * angle))


def compute_kolosov_constant(poisson: float) -> float:
    """Return kappa = (3 - poisson) / (1 + poisson), for plane stress."""
    return (3 - poisson) / (1 + poisson)


def compute_williams_basis(
    z: Complexes, tip: complex, direction: complex, length_scale: float, term_count: int, kappa: float
) -> Complexes:
    """Return the terms of Williams' series that open a crack, shape (2 term_count + 1, points).

    The rows are the terms in r^(1/2), r^(3/2), ... of mode I, the same of mode II, and the derivative of the
    first term with respect to kappa.
    """
    s = (z - tip) / (direction * length_scale) + 1e-12
    orders = np.arange(term_count)[:, None]
    f = np.sqrt(s) * (-s) ** orders
    fields = np.vstack([_compute_crack_terms(s, f, f * (orders + 0.5) / s, kappa), f[0]])
    return np.asarray(fields * direction * np.sqrt(length_scale))


def compute_hole_crack_basis(
    z: Complexes, hole: Hole, mouth: complex, tip: complex, term_count: int, kappa: float
) -> Complexes:
    """Return the basis of a straight crack from `mouth`, on the edge of `hole`, to `tip`.

    The rows are those of `compute_williams_basis`. The circle theorem adds the terms that keep the hole's
    edge traction-free. In variable names, a suffix 1 or 2 is the first or second derivative.
    """
    z, span, tip = z - hole.centre, tip - mouth, tip - hole.centre
    direction, s, inverse_points = span / abs(span), (z - tip) / span, hole.radius**2 / z.conj()
    f, derivative, _ = _compute_segment_potentials(s, term_count)
    # Evaluate the crack's potentials at the inverse points in the circle, and last at the hole's centre.
    t = (np.append(inverse_points, 0) - tip) / span
    g, g1, g2 = _compute_segment_potentials(t, term_count)
    c, t = _MODE_FACTORS, t + np.conj(tip / span)
    phi, phi1, phi2 = direction * c * g, c * g1 / abs(span), c * g2 / (abs(span) * span)
    psi = (c.conj() * g - c * t * g1) / direction
    psi1 = ((c.conj() - c) * g1 - c * t * g2) / (direction * span)
    phi1_at_centre = phi1[..., -1:].conj()
    phi, phi1, phi2, psi, psi1 = (values[..., :-1] for values in (phi, phi1, phi2, psi, psi1))
    image_phi = z * (phi1_at_centre - phi1.conj()) - psi.conj()
    image_phi1 = phi1_at_centre - phi1.conj() + (z * phi2.conj() + psi1.conj()) * (hole.radius / z) ** 2
    hole_correction = (
        kappa * image_phi - (z - inverse_points) * image_phi1.conj() + phi + inverse_points * phi1_at_centre
    )
    fields = direction * _compute_crack_terms(s, f, derivative, kappa) + hole_correction.reshape(
        2 * term_count, -1
    )
    return np.asarray(np.vstack([fields, direction * f[0] + image_phi[0, 0]]) * np.sqrt(abs(span)))


def compute_openings(distances: Floats, length_scale: float, amplitudes: Floats, kappa: float) -> Floats:
    """Return the crack opening at distances r behind the tip, from the mode I `amplitudes` a_k.

    opening = 2 (kappa + 1) sqrt(r) sum(a_k (r / length_scale)^k)
    """
    return np.asarray(
        2 * (kappa + 1) * np.sqrt(distances) * np.polyval(amplitudes[::-1], distances / length_scale)
    )


def compute_polynomial_basis(
    z: Complexes, centre: complex, length_scale: float, degree: int, kappa: float
) -> Complexes:
    """Return a basis of all quadratic fields, and of the elastic fields of degrees 3 to `degree`.

    The quadratic fields absorb rigid motion and perspective.
    """
    s = (z - centre) / length_scale
    fields = [c * s**i * s.conj() ** j for i in range(3) for j in range(3 - i) for c in (1, 1j)]
    return np.array(fields + _compute_power_terms(s, range(3, degree + 1), range(3, degree + 1), kappa))


def compute_traction_free_basis(
    z: Complexes, tip: complex, direction: complex, length_scale: float, kappa: float
) -> Complexes:
    """Return a basis of uniform strain and of the integer-order Williams terms (traction-free faces)."""
    s = (z - tip) / (direction * length_scale)
    fields = [c * term for term in (np.ones_like(s), s, s.conj()) for c in (1, 1j)]
    for n, c in ((2, 1), (2, 1j), (3, 1), (3, 1j)):
        fields.append(kappa * c * s**n - 2j * s.imag * (c * n * s ** (n - 1)).conj() + c * s.conj() ** n)
    return np.array(fields) * direction


def compute_hole_basis(z: Complexes, hole: Hole, order: int, kappa: float) -> Complexes:
    """Return the perturbations by a hole of a uniform load (order 1), of bending (2), up to `order`."""
    s = (z - hole.centre) / hole.radius
    fields = _compute_power_terms(s, range(-order, 0), range(-order - 2, 0), kappa)
    return np.array([*fields, 1 / s, 1j / s])


def _compute_power_terms(s: Complexes, phi_powers: range, psi_powers: range, kappa: float) -> list[Complexes]:
    """Return the fields of phi = c s^n and of psi = c s^n, for c = 1 and c = i."""
    fields = [kappa * c * s**n - s * (c * n * s ** (n - 1)).conj() for n in phi_powers for c in (1, 1j)]
    return fields + [c * s.conj() ** n for n in psi_powers for c in (1, 1j)]


def _compute_crack_terms(s: Complexes, f: Complexes, derivative: Complexes, kappa: float) -> Complexes:
    """Return the mode I and then the mode II fields of the potentials F = `f`, with F' = `derivative`."""
    fields = _MODE_FACTORS * (kappa * f - f.conj()) - _MODE_FACTORS.conj() * (2j * s.imag * derivative.conj())
    return np.asarray(fields.reshape(-1, len(s)))


def _compute_segment_potentials(s: Complexes, term_count: int) -> Complexes:
    """Return F, F' and F'', shape (3, term_count, points), for openings r^(k + 1/2) on -1 < s < 0.

    F = -(1 / pi) * integral from 0 to 1 of r^(k + 1/2) / (s + r) dr
    """
    root = np.sqrt(s + 1e-12j)
    arc, pole = _compute_arccotangent(root) / root, 1 / (1 + s)
    rows = [(2 - 2 * s * arc, pole - arc, (arc + pole) / (2 * root * root) - pole * pole)]
    for k in range(1, term_count):
        value, derivative, second_derivative = rows[-1]
        rows.append(
            (1 / (k + 0.5) - s * value, -value - s * derivative, -2 * derivative - s * second_derivative)
        )
    return np.asarray(np.array(rows).swapaxes(0, 1) / -np.pi)


def _compute_arccotangent(z: Complexes) -> Complexes:
    """Return arctan(1 / z) from real functions, which numpy vectorises, unlike the complex one."""
    x, y = z.real, np.abs(z.imag)
    real = np.arctan2(2 * x, x * x + y * y - 1) / 2
    return np.asarray(real - 0.25j * np.copysign(np.log1p(4 * y / (x * x + (y - 1) ** 2)), z.imag))

from functools import cache

import numpy as np
import pytest
from scipy import ndimage

from lambwatch.daemon.analysis.hidden_crack.method_comparison import BAR, SLIT, X_MM, Z_MM, add_strain_noise
from lambwatch.daemon.analysis.hidden_crack.reference_methods import NodalMethods
from lambwatch.models.hidden_crack.ellipse import compute_strip_centres_mm
from lambwatch.models.hidden_crack.strain_field import StrainField
from support.hidden_crack import load_reference_strain


@cache
def get_methods():
    return NodalMethods(BAR)


def compute_overlap(crack):
    return crack.compute_overlap(SLIT.compute_front_mm(compute_strip_centres_mm(crack.mesh)))


def test_grow_candidates_shapes_are_distinct_and_start_at_back_face():
    shapes = (get_methods().candidates != 0).reshape(-1, 26, 13)
    assert 3000 < len(shapes) == len(np.unique(shapes, axis=0)) < 7000
    assert shapes[:, :, 0].any(axis=1).all()
    assert not shapes[:, :, -1].any()
    assert all(ndimage.label(shape, np.ones((3, 3)))[1] == 1 for shape in shapes[::40])


@pytest.mark.parametrize("length_mm", [0, 2])
def test_csp_eap_paper_crack_overlaps_truth(data, length_mm):
    rng = np.random.default_rng(0)
    cracks = [
        get_methods().estimate_crack(
            "paper", add_strain_noise(load_reference_strain(data), length_mm, rng), 1000
        )
        for _ in range(11)
    ]
    assert np.median([compute_overlap(crack) for crack in cracks]) >= 0.82


def test_locate_plane_shifted_field_finds_peak(data):
    mirrored_strain = np.vstack(
        [load_reference_strain(data)[::-1], load_reference_strain(data)]
    ) + np.random.default_rng(0).normal(0, 26, (30, 25))
    field = StrainField(np.vstack([X_MM, X_MM]), 32 + np.vstack([-Z_MM[::-1], Z_MM]), mirrored_strain)
    crack = get_methods().estimate_crack("paper", field, 1000)
    assert crack.plane_mm == pytest.approx(32, abs=0.8)
    assert compute_overlap(crack) > 0.8

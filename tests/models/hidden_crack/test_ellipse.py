import pytest
from hypothesis import given
from hypothesis import strategies as st

from lambwatch.models.hidden_crack.ellipse import SemiEllipse
from support.hidden_crack import get_condensed_bar


@given(st.floats(0, 50), st.floats(2, 20), st.floats(2, 60))
def test_semi_ellipse_clipped_area_matches_nodal_area(centre_mm, depth_mm, half_width_mm):
    crack, mesh = SemiEllipse(centre_mm, depth_mm, half_width_mm), get_condensed_bar().mesh
    assert crack.compute_cracked_fractions(mesh) @ mesh.area_mm2 == pytest.approx(
        crack.compute_area_mm2(50), rel=0.02
    )

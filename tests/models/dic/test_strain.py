import pytest

from lambwatch.models.dic import Correlator, strain
from lambwatch.models.errors import DataError
from support.speckle import make_inverse_map, render_speckle_image

REFERENCE = render_speckle_image()


def test_strain_rotated_specimen_reports_only_stretch_and_gauge_size():
    result = strain(
        Correlator(REFERENCE).correlate(render_speckle_image(make_inverse_map(0, 10, 0.01))), 7, 0.05
    )
    summary = result.compute_summary()
    assert (summary.exx, summary.eyy, summary.exy) == pytest.approx((0, 0.01005, 0), abs=5e-5)
    assert (result.gauge_px, result.gauge_mm) == (91, pytest.approx(4.55))


def test_strain_too_few_neighbours_uses_subset_gradient():
    field = Correlator(REFERENCE, step=100).correlate(render_speckle_image(make_inverse_map(0, 0, 0.01)))
    assert field.valid.shape == (1, 2)
    assert strain(field).eyy == pytest.approx(0.01, abs=1e-3)
    with pytest.raises(DataError, match="odd number of points from 3"):
        strain(field, 1)

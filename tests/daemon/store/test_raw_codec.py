import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from lambwatch.daemon.store.raw_codec import decode_image, decode_scan, encode_image, encode_scan
from lambwatch.drivers.camera import Image
from lambwatch.drivers.pzt import Scan
from support.monitors import get_undamaged_record


@given(arrays(np.float32, st.tuples(st.integers(1, 3), st.integers(0, 700))))
def test_scan_codec_any_values_round_trip_exactly(values):
    decoded = decode_scan(encode_scan(Scan(("1-2",), values[:, ::-1], None, 1e6)))
    np.testing.assert_array_equal(decoded.signals, values[:, ::-1], strict=True)


@pytest.mark.parametrize(("step", "offset"), [(4 / 2**14, 0), (0.000313, 0.0171), (1, 0)])
def test_scan_codec_digitised_values_round_trip_in_under_40_percent(step, offset):
    (scan,) = get_undamaged_record().scans
    signals = (np.rint(scan.signals * 4096) * step + offset).astype(np.float32)
    blob = encode_scan(Scan(scan.paths, signals, scan.drive, 24e6, 250e3, 21.5))
    decoded = decode_scan(blob)
    np.testing.assert_array_equal(decoded.signals, signals, strict=True)
    np.testing.assert_array_equal(decoded.drive, scan.drive, strict=True)
    assert (decoded.paths, decoded.sample_rate_hz, decoded.frequency_hz, decoded.temperature_c) == (
        scan.paths,
        24e6,
        250e3,
        21.5,
    )
    assert len(blob) < 0.4 * (signals.nbytes + scan.drive.nbytes)


@given(arrays(st.sampled_from([np.uint8, np.uint16]), array_shapes(min_dims=2, max_dims=2, max_side=30)))
def test_image_codec_any_pixels_round_trip_exactly(pixels):
    decoded = decode_image(encode_image(Image(pixels.T, 0.02)))
    np.testing.assert_array_equal(decoded.pixels, pixels.T, strict=True)
    assert decoded.mm_per_px == 0.02

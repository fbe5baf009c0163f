import contextlib
import struct
import zlib

import cv2
import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.images import IMAGE_SUFFIXES, read_image


def make_noise_image(dtype, *channels):
    return np.random.default_rng(0).integers(np.iinfo(dtype).max, size=(12, 20, *channels), dtype=dtype)


@pytest.mark.parametrize("channels", [(), (3,), (4,)])
@pytest.mark.parametrize("file_name", ["u1.png", "u2.png", "u1.tif", "u2.tif", "u1.bmp"])
def test_read_image_retains_depth_and_converts_colour_to_luma(tmp_path, file_name, channels):
    pixels = make_noise_image(file_name[:2], *channels)
    cv2.imwrite(tmp_path / file_name, pixels)
    grey = read_image(tmp_path / file_name)
    assert grey.dtype == pixels.dtype
    assert grey.flags.writeable
    expected = pixels[..., :3] @ [0.114, 0.587, 0.299] if channels else pixels
    assert grey == pytest.approx(expected, abs=1 if channels else 0)


@pytest.mark.parametrize("layout", ["big-endian", "planes", "grey and alpha"])
def test_read_image_uncommon_16_bit_layouts_are_exact(tmp_path, layout):
    grey = make_noise_image("u2")
    content = {
        "big-endian": lambda: imagecodecs.tiff_encode(grey.copy(), byteorder=">"),
        "planes": lambda: imagecodecs.tiff_encode(np.stack([grey] * 3), photometric=2, planarconfig=2),
        "grey and alpha": lambda: imagecodecs.png_encode(np.dstack([grey, ~grey])),
    }[layout]()
    (tmp_path / "image").write_bytes(content)
    assert read_image(tmp_path / "image").dtype == np.uint16
    assert np.array_equal(read_image(tmp_path / "image"), grey)


def test_read_image_reference_images_match_opencv(data, tmp_path):
    cv2.imwrite(tmp_path / "a.jpg", make_noise_image("u1"))
    paths = [path for path in (data / "dic").rglob("*") if path.suffix in IMAGE_SUFFIXES]
    assert len(paths) > 30
    for path in [*paths, tmp_path / "a.jpg"]:
        actual, expected = read_image(path), cv2.imread(path, cv2.IMREAD_ANYDEPTH)
        assert actual.dtype == expected.dtype, path
        assert np.array_equal(actual, expected), path


@pytest.mark.parametrize("side_px", [9000, 10_000, 60_000])
def test_read_image_oversized_header_raises(tmp_path, side_px):
    content = bytearray(imagecodecs.png_encode(make_noise_image("u1")))
    content[16:24] = struct.pack(">II", side_px, side_px)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(FormatError, match="80 megapixels"):
        read_image(tmp_path / "a.png")


def test_read_image_unsupported_file_names_cause(tmp_path):
    page = Image.fromarray(make_noise_image("u1"))
    page.save(tmp_path / "stack.tif", save_all=True, append_images=[page])
    page.convert("F").save(tmp_path / "float.tif")
    page.save(tmp_path / "a.gif")
    (tmp_path / "cut.png").write_bytes(imagecodecs.png_encode(make_noise_image("u2", 3))[:-200])
    causes = {"stack.tif": "a stack", "float.tif": "floating", "a.gif": "not a PNG", "cut.png": "truncated"}
    for name, cause in (causes | {"none.png": "no such file"}).items():
        with pytest.raises(FormatError, match=f"{name}: .*{cause}"):
            read_image(tmp_path / name)


@given(st.sampled_from(["u2.png", "u1.tif", "u2.tif", "u1.bmp"]), st.floats(0, 1))
def test_read_image_truncated_file_raises_or_is_complete(tmp_path_factory, file_name, fraction):
    path = tmp_path_factory.getbasetemp() / file_name
    cv2.imwrite(path, make_noise_image(file_name[:2], 3))
    complete_image = read_image(path)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with contextlib.suppress(FormatError):
        assert np.array_equal(read_image(path), complete_image)


TRANSFORM_BY_ORIENTATION = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: np.transpose,
    6: lambda pixels: np.rot90(pixels, -1),
    7: lambda pixels: np.rot90(pixels, 2).T,
    8: np.rot90,
}


def build_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


@pytest.mark.parametrize("orientation", TRANSFORM_BY_ORIENTATION)
@pytest.mark.parametrize("name", ["u1.jpg", "u1.png", "u2.png", "u1.tif", "u2.tif"])
def test_read_image_exif_orientation_is_applied_once(tmp_path, name, orientation):
    image, path = Image.fromarray(make_noise_image(name[:2])), tmp_path / name
    image.save(path)
    expected = TRANSFORM_BY_ORIENTATION[orientation](read_image(path))
    image.save(path, exif=build_exif(orientation))
    np.testing.assert_array_equal(read_image(path), expected, strict=True)


@pytest.mark.parametrize("orientation", TRANSFORM_BY_ORIENTATION)
def test_read_image_16_bit_colour_orientation_is_applied(tmp_path, orientation):
    grey = make_noise_image("u2")
    png = imagecodecs.png_encode(np.dstack([grey] * 3))
    chunk = b"eXIf" + build_exif(orientation).tobytes().removeprefix(b"Exif\0\0")
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    (tmp_path / "a.png").write_bytes(png[:33] + chunk + png[33:])
    # The encoder cannot write an orientation, so it replaces an entry that has the default value.
    tiff = imagecodecs.tiff_encode(np.dstack([grey] * 3), photometric=2)
    planar_entry = struct.pack("<HHIH", ExifTags.Base.PlanarConfiguration, 3, 1, 1)
    orientation_entry = struct.pack("<HHIH", ExifTags.Base.Orientation, 3, 1, orientation)
    (tmp_path / "a.tif").write_bytes(tiff.replace(planar_entry, orientation_entry))
    for name in ("a.png", "a.tif"):
        np.testing.assert_array_equal(
            read_image(tmp_path / name), TRANSFORM_BY_ORIENTATION[orientation](grey), strict=True
        )

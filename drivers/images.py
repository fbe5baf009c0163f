"""The reader of PNG, TIFF, BMP and JPEG files, which returns greyscale at the file's bit depth."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, TiffImagePlugin, UnidentifiedImageError

from lambwatch.drivers.camera import Pixels
from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.file_io.files import read_bytes

MAX_PIXELS = 80_000_000
IMAGE_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg")
_PIXEL_LIMIT_MESSAGE = f"the limit is {MAX_PIXELS // 10**6} megapixels"
_PNG_BIT_DEPTH_OFFSET = 24
# Rec. 601 luma. The weights sum to 2**16, so that a pixel with equal channels keeps its value.
_LUMA_WEIGHTS = np.array([19595, 38470, 7471], dtype=np.uint32)


def read_image(path: Path | str) -> Pixels:
    """Return the image as uint8 or uint16 with shape (rows, columns), in its EXIF orientation.

    Pixel values are never rescaled. Raises only `FormatError`.
    """
    raw_bytes = read_bytes(Path(path))
    try:
        with warnings.catch_warnings():
            # Pillow warns about unusual metadata, and about sizes that `_validate_image` rejects.
            warnings.filterwarnings("ignore", module=r"PIL\.")
            with Image.open(io.BytesIO(raw_bytes), formats=("PNG", "TIFF", "BMP", "JPEG")) as image:
                _validate_image(path, image)
                return _apply_orientation(convert_to_greyscale(_decode_pixels(image, raw_bytes)), image)
    except UnidentifiedImageError:
        raise FormatError(
            f"{path}: is not a PNG, TIFF, BMP or JPEG image of 8 or 16 bits, or is truncated"
        ) from None
    except Image.DecompressionBombError:
        raise FormatError(f"{path}: is too large; {_PIXEL_LIMIT_MESSAGE}") from None
    except FormatError:
        raise
    # The decoders have no common exception type for a corrupt file.
    except Exception as error:
        raise FormatError(f"{path}: the image is corrupt or truncated: {error}") from error


def convert_to_greyscale(pixels: NDArray[Any]) -> Pixels:
    """Return a new greyscale array of the same dtype.

    `pixels` has shape (rows, columns) or (rows, columns, channels). The channels are grey or RGB, with an
    optional alpha channel that is ignored.
    """
    if pixels.ndim == 2:
        return pixels.copy()
    if pixels.shape[2] < 3:
        return pixels[..., 0].copy()
    weighted_sum = np.full(pixels.shape[:2], 2**15, dtype=np.uint32)
    for channel, weight in enumerate(_LUMA_WEIGHTS):
        weighted_sum += pixels[..., channel] * weight
    weighted_sum >>= 16
    return weighted_sum.astype(pixels.dtype)


def _apply_orientation(pixels: Pixels, source: Image.Image) -> Pixels:
    """Apply the EXIF orientation of `source`, which must already be decoded.

    Pillow orients some TIFF files while decoding them, and then removes the tag.
    """
    orientation = source.getexif().get(ExifTags.Base.Orientation, 1)
    if orientation == 1:
        return pixels
    # `pixels` may come from imagecodecs, so they are transposed in a separate Pillow image.
    grey_image = Image.fromarray(pixels)
    grey_image.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(grey_image, in_place=True)
    return np.array(grey_image)


def _validate_image(path: Path | str, image: ImageFile.ImageFile) -> None:
    first_page_size = image.size
    if image.width * image.height > MAX_PIXELS:
        raise FormatError(f"{path}: is {image.width} x {image.height} pixels, and {_PIXEL_LIMIT_MESSAGE}")
    if image.mode in ("I", "F"):
        raise FormatError(f"{path}: has signed, 32-bit or floating-point pixels; save it with 8 or 16 bits")
    if isinstance(image, TiffImagePlugin.TiffImageFile) and image.is_animated:
        image.seek(1)
        # A second page of another size is a thumbnail.
        if image.size == first_page_size:
            raise FormatError(f"{path}: contains a stack of images; save each image as a separate file")
        image.seek(0)


def _decode_pixels(image: ImageFile.ImageFile, raw_bytes: bytes) -> NDArray[Any]:
    if image.mode.startswith("I;16"):
        return np.asarray(image).astype(np.uint16, copy=False)
    if (
        image.mode in ("RGB", "RGBA", "LA")
        and (pixels := _decode_16_bit_colour(image, raw_bytes)) is not None
    ):
        return pixels
    return np.asarray(image if image.mode == "L" else image.convert("L"))


def _decode_16_bit_colour(image: ImageFile.ImageFile, raw_bytes: bytes) -> NDArray[Any] | None:
    """Decode 16-bit colour channels, which Pillow would reduce to 8 bits. Return None for other images."""
    if image.format == "PNG" and raw_bytes[_PNG_BIT_DEPTH_OFFSET] == 16:
        from imagecodecs import png_decode

        return png_decode(raw_bytes)
    if isinstance(image, TiffImagePlugin.TiffImageFile) and 16 in image.tag_v2[TiffImagePlugin.BITSPERSAMPLE]:
        from imagecodecs import tiff_decode

        is_planar = image.tag_v2.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2
        return np.moveaxis(tiff_decode(raw_bytes), 0, -1) if is_planar else tiff_decode(raw_bytes)
    return None

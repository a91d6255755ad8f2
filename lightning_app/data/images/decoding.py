"""Decoding of image files. The decoder is chosen by the file's content, not by its name."""

import io
import logging
import warnings

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from lightning_app.data.images import formats, jpeg, jpeg_xl, raw, tiff
from lightning_app.data.images.colour import ColourSpace, hdr_space
from lightning_app.data.images.containers import PNG_END, png_chunks
from lightning_app.data.images.formats import UnreadableImageError
from lightning_app.data.images.pixels import to_upright_srgb

# Listing the decoders stops Pillow from passing a disguised PostScript file to Ghostscript. HEIC
# has two, because the brand of a HEIF container does not always identify its codec.
_DECODERS = {"jpg": ["JPEG"], "tif": ["TIFF"], "heic": ["AVIF", "HEIF"]}
_PNG_TEXT = {b"tEXt", b"zTXt", b"iTXt"}

# Pillow warns above MAX_IMAGE_PIXELS and raises above twice that, so by default it rejects a
# phone's 200 megapixels. Its TIFF module, which parses all EXIF, warns about harmless damage.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, formats.MAX_PIXELS // 2)
# Pillow's 1 MiB is too little for an editor's XMP history, or for a large ICC profile.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 16 << 20)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")
logging.getLogger("tifffile").setLevel(logging.CRITICAL)
pillow_heif.register_heif_opener(depth_images=False, aux_images=False)


def decode(data: bytes, suffix: str, at_least: int | None) -> Image.Image:
    """Decode a file's main image to upright 8-bit sRGB.

    Args:
        data: The file's bytes.
        suffix: Its lower-case extension, to tell camera raw from TIFF and for error messages.
        at_least: The shorter side that a large image may be reduced to. None keeps the full size.
    """
    format = formats.format_of(data)
    if format is None:
        raise UnreadableImageError(formats.unknown_format_reason(suffix))
    if format in formats.RAW_SUFFIXES or (
        format == "tif" and (suffix in formats.RAW_SUFFIXES or tiff.is_camera_raw(data))
    ):
        return raw.develop(data, at_least)
    if format == "jxl":
        if original := jpeg_xl.original_jpeg(data):
            return decode(original, "jpg", at_least)
        return to_upright_srgb(jpeg_xl.load(data), 1, at_least)
    try:
        image = _load_or_repair(data, format, at_least)
    except Image.DecompressionBombError:
        raise UnreadableImageError(formats.TOO_MANY_PIXELS) from None
    except UnidentifiedImageError:
        if format == "tif":
            return tiff.decode_high_bit_depth(data, at_least)
        raise ValueError("its header cannot be read") from None
    orientation = _orientation(image)
    if space := hdr_space(data):
        image = _tone_mapped(image, space, at_least)
    return to_upright_srgb(image, orientation, at_least)


def _load_or_repair(data: bytes, format: str, at_least: int | None) -> Image.Image:
    """Load the pixels, also from a JPEG with no end marker or a PNG with too much text."""
    try:
        return _load(data, format, at_least)
    except UnidentifiedImageError:
        raise
    except (OSError, ValueError) as error:
        repaired = jpeg.with_end_marker(data) if format == "jpg" else None
        if format == "png" and "MAX_TEXT" in str(error):
            chunks = (c.whole for c in png_chunks(memoryview(data)) if c.kind not in _PNG_TEXT)
            repaired = data[:8] + b"".join(chunks) + PNG_END
        if repaired is None:
            raise
    return _load(repaired, format, at_least)


def _tone_mapped(image: Image.Image, space: ColourSpace, at_least: int | None) -> Image.Image:
    """Convert an HDR image to sRGB. It is downscaled first, as `decode` allows."""
    if image.mode == "I;16":
        return space.to_srgb(np.atleast_3d(np.asarray(image)), 65535)
    mode = "RGBA" if image.has_transparency_data else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    factor = max(min(image.size) // at_least, 1) if at_least else 1
    return space.to_srgb(np.asarray(image.reduce(factor)), 255)


def _load(data: bytes, format: str, at_least: int | None) -> Image.Image:
    """Load the pixels with Pillow. Raise `UnidentifiedImageError` for a TIFF that it misreads."""
    image = Image.open(io.BytesIO(data), formats=_DECODERS.get(format, [format.upper()]))
    if isinstance(image, TiffImageFile):
        tiff.choose_page(image)
        if tiff.is_misread_by_pillow(image):
            raise UnidentifiedImageError
    formats.check_pixels(*image.size)
    if at_least:  # JPEG is downscaled as it is decoded. HEIC may have a large enough thumbnail.
        image.draft(None, (at_least, at_least))
    image.load()
    return image


def _orientation(loaded: Image.Image) -> int:
    """Return the EXIF orientation that is still to be applied.

    The TIFF and HEIC decoders apply the orientation themselves, and clear the tag.
    """
    try:
        return int(loaded.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Damaged EXIF is common, and the pixels are still usable.
        return 1

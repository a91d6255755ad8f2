"""Decoding of image files. The decoder is chosen by the file's content, not by its name."""

import io
import logging
import warnings
from contextlib import suppress

import imagecodecs
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from lightning_app.data.images import formats, jpeg, jpeg_xl, raw, tiff
from lightning_app.data.images.colour import ColourSpace, hdr_space
from lightning_app.data.images.containers import DAMAGE, PNG_END, png_chunks
from lightning_app.data.images.depth import display_range, to_8_bits
from lightning_app.data.images.formats import UnreadableImageError
from lightning_app.data.images.heif_thumbnail import has_true_thumbnail
from lightning_app.data.images.pixels import to_upright_srgb

# Listing the decoders stops Pillow from passing a disguised PostScript file to Ghostscript. HEIC
# has two, because the brand of a HEIF container does not always identify its codec.
_DECODERS = {"jpg": ["JPEG"], "tif": ["TIFF"], "heic": ["AVIF", "HEIF"]}
_PNG_TEXT = {b"tEXt", b"zTXt", b"iTXt"}
_FULL_RANGES = {(0, 1), (0, 65535)}

# Pillow warns above MAX_IMAGE_PIXELS and raises above twice that, so by default it rejects a
# phone's 200 megapixels. Its TIFF module, which parses all EXIF, warns about harmless damage.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, formats.MAX_PIXELS // 2)
# Pillow's 1 MiB is too little for an editor's XMP history, or for a large ICC profile.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 16 << 20)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")
logging.getLogger("tifffile").setLevel(logging.CRITICAL)
logging.getLogger("imagecodecs").setLevel(logging.CRITICAL)
pillow_heif.register_heif_opener(depth_images=False, aux_images=False)


def decode(
    data: bytes, suffix: str, at_least: int | None, min_thumbnail: int | None = None
) -> Image.Image:
    """Do the work of `Sample.decode`. The lower-case `suffix` tells camera raw from TIFF."""
    format = formats.format_of(data)
    if format is None:
        raise UnreadableImageError(formats.unknown_format_reason(suffix))
    if is_raw(data, suffix):
        return raw.develop(data, at_least)
    if format == "jxl":
        if original := jpeg_xl.original_jpeg(data):
            return decode(original, "jpg", at_least)
        return to_upright_srgb(jpeg_xl.load(data), 1, at_least)
    if format == "tif" and tiff.main_page(data)[1]:
        return _decode_with_tifffile(data, at_least)
    draft_side = at_least
    if format == "heic" and (side := min_thumbnail or at_least):
        draft_side = side if has_true_thumbnail(data, side) else None
    try:
        image = _load_or_repair(data, format, draft_side)
    except Image.DecompressionBombError:
        raise UnreadableImageError(formats.TOO_MANY_PIXELS) from None
    except UnidentifiedImageError:
        if format == "tif":
            return _decode_with_tifffile(data, at_least)
        raise ValueError("its header cannot be read") from None
    orientation, profile = _orientation(image), image.info.get("icc_profile")
    if space := hdr_space(data):
        image = _tone_mapped(image, space, at_least)
    elif (values := _values_in_16_bits(data, image)) is not None:
        image = to_8_bits(values, *display_range(values))
        image.info["icc_profile"] = profile
    return to_upright_srgb(image, orientation, at_least)


def is_raw(data: bytes, suffix: str) -> bool:
    """Return whether this is a camera raw file. `suffix` is its lower-case extension."""
    if (format := formats.format_of(data)) != "tif":
        return format in formats.RAW_SUFFIXES
    with suppress(*DAMAGE):
        return suffix in formats.RAW_SUFFIXES or tiff.is_camera_raw(data)
    return False


def is_stretched(data: bytes) -> bool:
    """Return whether `decode` stretches the values. It decodes only images of a high bit depth."""
    format = formats.format_of(data)
    with suppress(Exception):  # `decode` reports a damaged file.
        if format == "jxl":
            return jpeg_xl.is_stretched(data)
        if format == "tif" and not tiff.is_camera_raw(data) and tiff.main_page(data)[1]:
            return display_range(tiff.read_values(data)[0]) not in _FULL_RANGES
        if (format == "heic" or formats.is_16_bit_png(data)) and not hdr_space(data):
            values = _values_in_16_bits(data, Image.open(io.BytesIO(data), formats=["HEIF", "PNG"]))
            return values is not None and display_range(values) not in _FULL_RANGES
    return False


def read_orientation(data: bytes) -> int:
    """Return the EXIF orientation that `decode` applies to a JPEG, PNG or WebP file."""
    if formats.format_of(data) == "png":  # Pillow reads a PNG's last chunks after its pixels.
        return _orientation(_load_or_repair(data, "png", None))
    return _orientation(Image.open(io.BytesIO(data), formats=["JPEG", "WEBP"]))


def _decode_with_tifffile(data: bytes, at_least: int | None) -> Image.Image:
    """Decode a TIFF that Pillow cannot open, or whose low bits it would drop."""
    values, tags = tiff.read_values(data)
    image = to_8_bits(values, *display_range(values))
    if tags.get(ExifTags.Base.PhotometricInterpretation) == tiff.WHITE_IS_ZERO:
        grey, *alpha = image.split()
        image = Image.merge(image.mode, [ImageOps.invert(grey), *alpha])
    image.info["icc_profile"] = tags.get(ExifTags.Base.InterColorProfile)
    return to_upright_srgb(image, tags.get(ExifTags.Base.Orientation, 1), at_least)


def _values_in_16_bits(data: bytes, opened: Image.Image) -> np.ndarray | None:
    """Return the values [H, W, C] of a 16-bit PNG or grey HEIC, and None for any other image."""
    formats.check_pixels(*opened.size)
    if opened.mode == "I;16":
        return np.atleast_3d(np.asarray(opened))
    if formats.is_16_bit_png(data):  # Pillow keeps only 8 bits of each colour.
        return imagecodecs.png_decode(_png_without(data, _PNG_TEXT | {b"iCCP"}))
    return None


def _png_without(data: bytes, kinds: set[bytes]) -> bytes:
    chunks = (chunk.whole for chunk in png_chunks(memoryview(data)) if chunk.kind not in kinds)
    return b"".join([data[:8], *chunks, PNG_END])


def _load_or_repair(data: bytes, format: str, at_least: int | None) -> Image.Image:
    """Load the pixels, also from a JPEG with no end marker or a PNG with too much text."""
    try:
        return _load(data, format, at_least)
    except UnidentifiedImageError:
        raise
    except (OSError, ValueError) as error:
        repaired = jpeg.with_end_marker(data) if format == "jpg" else None
        if format == "png" and "MAX_TEXT" in str(error):
            repaired = _png_without(data, _PNG_TEXT)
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
    image = Image.open(io.BytesIO(data), formats=_DECODERS.get(format, [format.upper()]))
    if format == "tif":
        image.seek(tiff.main_page(data)[0])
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

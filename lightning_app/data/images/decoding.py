"""From a file's bytes to its main picture. The bytes choose the decoder, whatever the name."""

import io
import logging
import re
import warnings

import pi_heif
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from lightning_app.data.images import formats, raw, tiff
from lightning_app.data.images.formats import UnreadableImageError
from lightning_app.data.images.pixels import as_seen

# Naming the decoders keeps Pillow from handing a disguised PostScript file to Ghostscript. The
# brands of HEIF's container do not always say which of two codecs is inside.
_DECODERS = {"jpg": ["JPEG"], "tif": ["TIFF"], "heic": ["AVIF", "HEIF"]}

# Pillow warns above this figure and refuses twice as much, which by default is below a phone's 200
# megapixels. Its TIFF module, which reads all EXIF, warns of damage that does the picture no harm.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, formats.MAX_PIXELS // 2)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")
logging.getLogger("tifffile").setLevel(logging.CRITICAL)
pi_heif.register_heif_opener(depth_images=False, aux_images=False)


def decode(data: bytes, suffix: str, at_least: int | None) -> Image.Image:
    format = formats.format_of(data)
    if format is None:
        raise UnreadableImageError(formats.why_no_image(suffix))
    if format in formats.RAW_SUFFIXES or (
        format == "tif" and (suffix in formats.RAW_SUFFIXES or tiff.holds_raw(data))
    ):
        return raw.develop(data, at_least)
    try:
        image = _load(data, format, at_least)
    except Image.DecompressionBombError:
        raise UnreadableImageError(formats.TOO_MANY_PIXELS) from None
    except UnidentifiedImageError:
        if format == "tif":
            return tiff.decode_deep(data, at_least)
        raise ValueError("its header cannot be read") from None
    return as_seen(image, _orientation(image), at_least)


def _load(data: bytes, format: str, at_least: int | None) -> Image.Image:
    if format == "heic":
        _check_item_types(data)
    image = Image.open(io.BytesIO(data), formats=_DECODERS.get(format, [format.upper()]))
    if isinstance(image, TiffImageFile):
        tiff.choose_page(image)
        if tiff.is_misread(image):
            raise UnidentifiedImageError
    formats.check_pixels(*image.size)
    if at_least:  # JPEG scales in its DCT.
        image.draft(None, (at_least, at_least))
    image.load()
    return image


def _check_item_types(heif: bytes) -> None:
    """pi-heif 1.4 crashes the process if the type of a metadata item is not UTF-8."""
    for entry in re.finditer(rb"infe([\x02\x03])\0\0", heif):  # ItemInfoEntry, by its version
        start = entry.start() - 4
        end = start + int.from_bytes(heif[start : start + 4])
        try:
            heif[start + (16 if entry[1] == b"\x02" else 18) : end].decode()
        except UnicodeDecodeError:
            raise ValueError("its list of items cannot be read") from None


def _orientation(loaded: Image.Image) -> int:
    """The turn still to be made. The TIFF and HEIC decoders clear the tag as they make theirs."""
    try:
        return int(loaded.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Damaged EXIF is common, and no reason to lose the picture.
        return 1

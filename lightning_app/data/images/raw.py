"""Decoding of camera raw files with LibRaw, which the `raw` extra installs."""

import io
from typing import Any

from PIL import Image

from lightning_app.data.images.formats import UnreadableImageError, check_pixels
from lightning_app.data.images.pixels import to_upright_srgb

_MIN_PREVIEW_SIDE = 512
_ORIENTATIONS = {0: 1, 1: 2, 2: 4, 3: 3, 4: 5, 5: 8, 6: 6, 7: 7}  # from LibRaw's flip to EXIF's


def develop(data: bytes, at_least: int | None) -> Image.Image:
    """Decode a camera raw file to upright 8-bit sRGB.

    With `at_least`, the shorter side that is needed, the embedded JPEG preview is used if it is
    large enough. Otherwise the sensor data is demosaiced, or the preview is used if that fails.
    """
    try:
        import rawpy
    except ImportError:
        raise UnreadableImageError("camera raw files need rawpy: run pip install rawpy") from None
    try:
        with rawpy.RawPy() as raw:
            raw.open_buffer(io.BytesIO(data))
            sizes = raw.sizes
            check_pixels(sizes.raw_width, sizes.raw_height)
            image = _preview(raw, at_least)
            if image is None or at_least is None:
                half = at_least is not None and min(sizes.width, sizes.height) >= 2 * at_least
                try:
                    pixels = raw.postprocess(half_size=half, use_camera_wb=True, user_flip=0)
                    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
                except rawpy.LibRawError:
                    if image is None:
                        raise
    except rawpy.LibRawError as error:
        raise UnreadableImageError(
            "the raw file is damaged, or LibRaw does not know its camera: export it as JPEG"
        ) from error
    return to_upright_srgb(image, _ORIENTATIONS.get(sizes.flip, 1), at_least)


def _preview(raw: Any, at_least: int | None) -> Image.Image | None:
    """Return the embedded JPEG preview, or None if it is missing, too small or rotated."""
    import rawpy

    try:
        thumb = raw.extract_thumb()
        if thumb.format != rawpy.ThumbFormat.JPEG:
            return None
        image = Image.open(io.BytesIO(thumb.data), formats=["JPEG"])
        # A preview has the sensor's orientation, unless a converter has rotated it.
        is_rotated = (image.width < image.height) != (raw.sizes.width < raw.sizes.height)
        if is_rotated or min(image.size) < max(at_least or 0, _MIN_PREVIEW_SIDE):
            return None
        image.draft(None, (at_least, at_least) if at_least else None)
        image.load()
    except (rawpy.LibRawNonFatalError, OSError):
        return None
    return image

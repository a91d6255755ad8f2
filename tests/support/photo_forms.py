"""One photo, encoded in every format and variant that imagetaxa reads."""

import io
import struct

import imagecodecs
import numpy as np
import pillow_heif
import tifffile
from PIL import Image, ImageCms, ImageOps

pillow_heif.register_heif_opener()

# What a camera stores for each EXIF orientation: the upright pixels, inversely transformed.
UNDO_ORIENTATION = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a, 1),
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}
_OPTIONS = {
    "JPEG": {"quality": 92},
    "WEBP": {"quality": 92},
    "AVIF": {"quality": 85, "speed": 10},
    "HEIF": {"quality": 60, "enc_params": {"preset": "ultrafast"}},
}


def saved(image, format, **options):
    """Return the bytes of `image` saved in `format`."""
    image.save(buffer := io.BytesIO(), format, **_OPTIONS.get(format, {}) | options)
    return buffer.getvalue()


def with_orientation(photo, format, orientation):
    """Encode the photo so that it is upright only after its EXIF orientation is applied."""
    stored = UNDO_ORIENTATION[orientation](np.asarray(photo))
    if format == "DNG":
        return dng(stored, orientation)
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved(Image.fromarray(stored), format, exif=exif.tobytes())


def tiff(values, **options):
    options.setdefault("photometric", "rgb" if values.ndim == 3 else "minisblack")
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


def dng(pixels, orientation=1, preview=None):
    """Return a DNG laid out as cameras do: a black thumbnail, then the Bayer mosaic in a SubIFD."""
    linear = (pixels / 255) ** 2.2 * 65535
    mosaic = linear[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = linear[::2, ::2, 0], linear[1::2, 1::2, 2]
    xyz_to_srgb = [32406, -15372, -4986, -9689, 18758, 415, 557, -2040, 10570]
    camera = [
        (274, "H", 1, orientation),
        (50706, "B", 4, (1, 4, 0, 0)),  # DNGVersion
        (50708, "s", 0, "Test camera"),
        (50721, "2i", 9, [part for value in xyz_to_srgb for part in (value, 10000)]),
        (50728, "2I", 3, (1, 1) * 3),  # AsShotNeutral
    ]
    pattern = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
    with tifffile.TiffWriter(buffer := io.BytesIO()) as writer:
        thumbnail = np.zeros((12, 16, 3), np.uint8)
        writer.write(thumbnail, subfiletype=1, subifds=2 if preview else 1, extratags=camera)
        writer.write(mosaic.astype(np.uint16), photometric="cfa", extratags=pattern)
        if preview:
            layout = {"shape": (preview.height, preview.width, 3), "rowsperstrip": preview.height}
            jpeg = iter([saved(preview, "JPEG")])
            writer.write(jpeg, dtype="u1", compression="zlib", subfiletype=1, **layout)
    # tifffile has no JPEG codec, so the preview's Compression tag is corrected here.
    return buffer.getvalue().replace(*(struct.pack("<HHIH", 259, 3, 1, code) for code in (8, 7)))


def with_profile(photo, format):
    """Swap red and blue in both the pixels and the ICC profile, so the profile must be applied."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for old, new in [(b"rXYZ", b"tXYZ"), (b"bXYZ", b"rXYZ"), (b"tXYZ", b"bXYZ")]:
        profile = profile.replace(old, new)
    profile = profile.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    return saved(Image.merge("RGB", photo.split()[::-1]), format, icc_profile=profile)


def with_more_frames(photo, format):
    return saved(photo, format, save_all=True, append_images=[Image.new("RGB", photo.size, "blue")])


def grey_forms(photo):
    """Return greyscale encodings of the photo, by file name."""
    grey = photo.convert("L")
    values = np.asarray(grey).astype(np.uint32)
    deep = (values * 257).astype(np.uint16)
    return {
        "grey.jpg": saved(grey, "JPEG"),
        "grey alpha.png": saved(grey.convert("LA"), "PNG"),
        "grey 16.png": saved(Image.fromarray(deep), "PNG"),
        "grey 16.tif": tiff(deep, byteorder=">"),
        "grey 12 in 16.tif": tiff((values * 16).astype(np.uint16)),
        "grey 32.tif": tiff(values * 0x01010101),
        "grey signed.tif": tiff(values.astype(np.int16) * 8 - 1000),
        "grey float.tif": tiff(np.float32(values / 255)),
        "grey double.tif": tiff(values / 255),
        "grey inverted.tif": tiff(np.asarray(ImageOps.invert(grey)), photometric="miniswhite"),
        "grey inverted 16.tif": tiff(65535 - deep, photometric="miniswhite"),
    }


def colour_forms(photo):
    """Return colour encodings of the photo, by file name."""
    values = np.asarray(photo).astype(np.uint32)
    deep = (values * 257).astype(np.uint16)
    jpeg, alpha, palette = saved(photo, "JPEG"), photo.convert("RGBA"), photo.quantize()
    formats = {"jpg": "JPEG", "png": "PNG", "webp": "WEBP", "tif": "TIFF", "avif": "AVIF"}
    formats |= {"heic": "HEIF"}
    with tifffile.TiffWriter(scan := io.BytesIO()) as writer:
        writer.write(np.zeros((12, 16, 3), np.uint8), subfiletype=1)
        writer.write(np.asarray(photo))
    names = ["UPPER.JPG", "jpeg.png", "jpeg.heic", "jpeg.dng", "no extension", "猫 قطة 🐈.jpg"]
    names += ["caf\udce9.jpg", ' =a,"b"\n.jpg']
    forms = dict.fromkeys(names, jpeg)
    for suffix, format in formats.items():
        forms[f"plain.{suffix}"] = saved(photo, format)
        forms[f"turned.{suffix}"] = with_orientation(photo, format, 6)
        forms[f"profile.{suffix}"] = with_profile(photo, format)
        forms[f"frames.{suffix}"] = with_more_frames(photo, format.replace("JPEG", "MPO"))
        if format != "JPEG":
            forms[f"alpha.{suffix}"] = saved(alpha, format)
    return forms | {
        "plain.bmp": saved(photo, "BMP"),
        "frames.gif": with_more_frames(photo, "GIF"),
        "plain.dng": with_orientation(photo, "DNG", 1),
        "turned.dng": with_orientation(photo, "DNG", 8),
        "raw.tif": with_orientation(photo, "DNG", 1),
        "heic.jpg": forms["plain.heic"],
        "progressive.jpg": saved(photo, "JPEG", progressive=True),
        "bad exif.jpg": saved(photo, "JPEG", exif=b"Exif\0\0II*\0" + struct.pack("<IH", 8, 999)),
        "bad exif.png": saved(photo, "PNG", exif=b"Exif\0\0nonsense"),
        "bad exif.webp": saved(photo, "WEBP", exif=b"Exif\0\0nonsense"),
        "bad profile.jpg": saved(photo, "JPEG", icc_profile=b"nonsense"),
        "no end.jpg": jpeg[:-2],
        "plain.jxl": bytes(imagecodecs.jpegxl_encode(np.asarray(photo), effort=1)),
        "from jpeg.jxl": bytes(imagecodecs.jpegxl_encode_jpeg(forms["profile.jpg"])),
        "cmyk.jpg": saved(photo.convert("CMYK"), "JPEG"),
        "cmyk.tif": saved(photo.convert("CMYK"), "TIFF", compression="tiff_lzw"),
        "lab.tif": saved(photo.convert("LAB"), "TIFF"),
        "palette.png": saved(palette, "PNG"),
        "16.tif": tiff(deep, compression="zlib"),
        "16 planar.tif": tiff(np.moveaxis(deep, 2, 0), planarconfig="separate"),
        "32.tif": tiff(values * 0x01010101, bigtiff=True),
        "float lzw.tif": tiff(np.float32(values / 255), compression="lzw", predictor=True),
        "half.tif": tiff(np.float16(values / 255)),
        "float.tif": tiff(np.float32(np.asarray(alpha) / 255), extrasamples=["unassalpha"]),
        "thumbnail first.tif": scan.getvalue(),
    }

"""Which images are safe to delete, which is kept, and which only stay on one side of a split."""

import io
import random
from unittest.mock import ANY

import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
import torch.nn.functional as F
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFont, ImageOps
from PIL.ExifTags import IFD, Base
from skimage import data

from lightning_app.curation.duplicates import DuplicateFinder
from lightning_app.data.listed import Listed
from lightning_app.data.sources import open_source
from lightning_app.vectors.rows import UnitRows

pillow_heif.register_heif_opener()
PHOTO = Image.fromarray(data.astronaut()).resize((300, 240))
CAT, COFFEE = (Image.fromarray(it()).resize((300, 240)) for it in (data.chelsea, data.coffee))


def saved(image, format="JPEG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def exif(**tags):
    result = Image.Exif()
    result.get_ifd(IFD.Exif).update({Base[name]: value for name, value in tags.items()})
    return result.tobytes()


def near(vectors, noise):
    generator = torch.Generator().manual_seed(0)
    return vectors + noise * F.normalize(torch.randn(vectors.shape, generator=generator))


def finder(files, embeddings=None, source=None):
    """By default, the model cannot tell any of the images apart, so only the pixels decide."""
    if embeddings is None:
        embeddings = near(F.normalize(torch.ones(len(files), 32)), 0.01)
    return DuplicateFinder([UnitRows(embeddings)], source or Listed(files), list(files))


def duplicates(files, *args, **options):
    keys, found = list(files), finder(files, *args).find(**options)
    return {keys[row]: keys[kept] for row, kept in found.items()}


def numbered(images, format="PNG", **options):
    return {str(number): saved(it, format, **options) for number, it in enumerate(images)}


def drawn(mode, size, shape, *args, background=0, **options):
    image = Image.new(mode, size, background)
    getattr(ImageDraw.Draw(image), shape)(*args, **options)
    return image


def receipt(amount):
    image = drawn("RGB", (720, 1500), "ellipse", (260, 200, 460, 400), "teal", background="white")
    ImageDraw.Draw(image).text((80, 700), f"Paid {amount}", "black", ImageFont.load_default(22))
    return image


def page(seed):
    chance = random.Random(seed)
    text = "\n".join("".join(chance.choices("etaoinshr  ", k=110)) for _ in range(60))
    return drawn("L", (700, 990), "text", (60, 60), text, 0, background=255)


def sky(seed):
    chance = random.Random(seed)
    stars = [(chance.randrange(900), chance.randrange(700)) for _ in range(200)]
    return drawn("RGB", (900, 700), "point", stars, "white", background=(3, 4, 9))


def mask(left, index):
    return drawn("L", (200, 200), "ellipse", (left, 60, left + 80, 140), index)


def icon(sides, rotation=0, fill="white"):
    return drawn("RGBA", (128, 128), "regular_polygon", (64, 64, 55), sides, rotation, fill)


def after_a_cover(format):
    cover = page(0).convert("RGB").resize(PHOTO.size)
    files = {
        str(number): saved(cover, format, save_all=True, append_images=[photo])
        for number, photo in enumerate([PHOTO, CAT, COFFEE])
    }
    return files | {"only the cover": saved(cover, format)}


def moved_head():
    frame = PHOTO.copy()
    frame.paste(PHOTO.crop((90, 20, 170, 100)), (96, 20))
    return frame


def pan(step, count):
    return [PHOTO.crop((step * n, 60, step * n + 120, 180)) for n in range(count)]


DIFFERENT = {
    "pages": lambda: numbered(map(page, range(3))),
    "one digit": lambda: numbered(map(receipt, ["13.50", "18.50", "13.60"])),
    "one digit in JPEG": lambda: numbered(map(receipt, ["13.50", "18.50", "13.60"]), "JPEG"),
    "skies": lambda: numbered(map(sky, range(3)), "JPEG", quality=92),
    "masks": lambda: numbered([mask(20, 1), mask(20, 2), mask(40, 1), mask(100, 1)]),
    "white icons": lambda: numbered([icon(3), icon(4), icon(8)]),
    "turned icons": lambda: numbered(icon(3, angle, "black") for angle in (0, 90, 180)),
    "tiny icons": lambda: numbered(icon(3, it, "black").resize((16, 16)) for it in (0, 180)),
    "TIFF pages": lambda: after_a_cover("TIFF"),
    "GIF frames": lambda: after_a_cover("GIF"),
    "WebP frames": lambda: after_a_cover("WEBP"),
    "colours": lambda: numbered([PHOTO, Image.merge("RGB", PHOTO.split()[::-1])]),
    "dark photos": lambda: numbered(it.point(lambda v: v // 20) for it in (PHOTO, moved_head())),
    "flat colours": lambda: numbered(Image.new("RGB", (90, 60), it) for it in ("white", "silver")),
}
SIMILAR = {
    "pan": lambda: numbered(pan(8, 20), "JPEG", quality=92),
    "pan over a plain sky": lambda: numbered(
        ImageOps.pad(PHOTO, (400, 240), color="skyblue", centering=(x, 0)) for x in (0.4, 0.5, 0.6)
    ),
    "hand-held": lambda: numbered(
        PHOTO.rotate(0.4 * n, Image.BICUBIC).crop((9 + 5 * n, 9, 270 + 5 * n, 230))
        for n in range(3)
    ),
    "tripod": lambda: {
        str(n): saved(PHOTO, exif=exif(DateTimeOriginal=f"2020:01:01 09:00:0{n}")) for n in range(3)
    },
    "within a second": lambda: {
        str(n): saved(PHOTO, exif=exif(SubsecTimeOriginal=f"{n}0")) for n in range(3)
    },
}
EDITS = {
    "resized": lambda it: it.resize((130, 104)),
    "squeezed": lambda it: it.resize((224, 224)),
    "cropped": lambda it: it.crop((30, 5, 290, 215)),
    "cropped to the same size": lambda it: it.crop((30, 5, 290, 215)).resize(it.size),
    "mirrored": ImageOps.mirror,
    "flipped": ImageOps.flip,
    "turned": lambda it: it.rotate(90, expand=True),
    "tilted": lambda it: it.rotate(12, Image.BILINEAR),
    "tilted and grown": lambda it: it.rotate(-20, Image.BICUBIC, expand=True),
    "brightened": lambda it: ImageEnhance.Brightness(it).enhance(1.35),
    "darkened": lambda it: ImageEnhance.Brightness(it).enhance(0.7),
    "gamma": lambda it: it.point(lambda value: 255 * (value / 255) ** 0.7),
    "mirrored, cropped and darkened": lambda it: ImageChops.multiply(
        ImageOps.mirror(it), Image.new("RGB", it.size, "silver")
    ).crop((0, 10, 275, 235)),
}


@pytest.mark.parametrize("case", DIFFERENT)
def test_different_pictures_are_not_duplicates(case):
    files = DIFFERENT[case]()
    assert duplicates(files) == {}
    assert duplicates(files, torch.ones(len(files), 4)) == {}


@pytest.mark.parametrize("case", SIMILAR)
def test_frames_of_one_scene_are_not_duplicates_but_form_one_group(case):
    files = SIMILAR[case]()
    found = finder(files | {"cat": saved(CAT)})
    assert found.find() == {}
    assert found.similar.groups.tolist() == [0] * len(files) + [len(files)]


def test_a_burst_whose_subject_moved_is_one_group_if_the_embeddings_are_near():
    files = numbered([PHOTO, moved_head(), CAT, COFFEE])
    found = finder(files, near(torch.eye(32)[[0, 0, 1, 2]], 0.1))
    assert (found.find(), found.similar.groups.tolist()) == ({}, [0, 0, 2, 3])


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_is_a_duplicate_of_its_original_although_its_file_is_larger(edit):
    files = {"a edited": saved(EDITS[edit](PHOTO), quality=97), "a": saved(PHOTO), "b": saved(CAT)}
    assert duplicates(files) == {"a edited": "a"}


def test_a_tilted_copy_of_a_product_on_white_is_a_duplicate():
    product = ImageOps.expand(PHOTO, 30, "white")
    files = numbered([product.rotate(9, Image.BILINEAR, expand=True), product], "JPEG")
    assert duplicates(files) == {"0": "1"}


def test_an_opaque_alpha_channel_changes_nothing():
    files = numbered([PHOTO.convert("RGBA"), ImageOps.mirror(PHOTO.reduce(2))])
    assert duplicates(files) == {"1": "0"}


def test_stacks_that_pillow_cannot_open_are_not_judged_by_their_first_page():
    files = {}
    for name, second in {"a.tif": CAT, "b.tif": COFFEE}.items():
        stack = np.float32([np.asarray(PHOTO), np.asarray(second)]) / 255
        tifffile.imwrite(file := io.BytesIO(), stack, photometric="rgb")
        files[name] = file.getvalue()
    found = finder(files)
    assert (found.find(), found.similar.groups.tolist()) == ({}, [0, 0])


def test_random_crops_sizes_and_qualities_are_duplicates():
    chance, files = np.random.default_rng(0), {"photo": saved(PHOTO, "PNG")}
    for number in range(12):
        left, top, right, bottom = chance.uniform(0, 0.1, 4) * (300, 240, 300, 240)
        copy = PHOTO.crop((left, top, 300 - right, 240 - bottom))
        copy = copy.resize(chance.integers(100, 240, 2).tolist())
        files[str(number)] = saved(copy, quality=int(chance.integers(30, 90)))
    assert duplicates(files) == dict.fromkeys(map(str, range(12)), "photo")


@pytest.mark.parametrize("image", [receipt("1.00"), page(0), icon(5), icon(5, fill="red")])
def test_a_smaller_copy_of_a_graphic_is_a_duplicate(image):
    small = image.resize((image.width * 2 // 3, image.height * 2 // 3))
    assert duplicates(numbered([small, image])) == {"0": "1"}


def test_copies_with_the_same_frames_are_duplicates():
    files = {
        name: saved(
            PHOTO.copy(), "TIFF", save_all=True, append_images=[CAT.copy()], compression=name
        )
        for name in ("raw", "tiff_lzw")
    }
    assert duplicates(files) == {min(files, key=lambda key: len(files[key])): ANY}


def test_each_duplicate_is_confirmed_against_the_kept_image_and_not_through_a_chain():
    """Each crop shows 64% of the one before it, so the last shows too little of the first."""
    crops = [PHOTO.crop((0, 0, 300 * 0.8**n, 240 * 0.8**n)) for n in range(3)]
    assert duplicates(numbered(crops)).get("2") != "0"


def test_more_copies_than_neighbours_at_two_sizes_are_one_group():
    images = [(PHOTO.reduce(scale), quality) for scale in (1, 2) for quality in range(92, 80, -1)]
    files = {str(n): saved(image, quality=quality) for n, (image, quality) in enumerate(images)}
    sizes = near(torch.eye(32)[[0, 0]], 0.4)
    embeddings = near(sizes.repeat_interleave(12, 0).flip(1), 0.02)
    assert duplicates(files, embeddings) == dict.fromkeys(list(files)[1:], "0")


def test_a_turned_copy_is_found_although_the_models_do_not_recognise_it():
    files = numbered([PHOTO, CAT, COFFEE, PHOTO.reduce(2).rotate(90, expand=True)])
    assert duplicates(files, torch.eye(4)) == {"3": "0"}


def test_an_original_is_kept_over_its_export_whatever_the_labels():
    taken = exif(DateTimeOriginal="2020:01:01 09:00:00")
    original = saved(PHOTO, "HEIF", quality=50, exif=taken)
    for metadata in b"", taken:
        export = saved(Image.open(io.BytesIO(original)), quality=95, exif=metadata)
        assert len(export) > len(original)
        files = {"a.jpg": export, "a.heic": original}
        assert duplicates(files, penalties=np.array([0, 2])) == {"a.jpg": "a.heic"}


def test_both_are_kept_if_one_has_more_pixels_and_the_other_more_metadata_or_area():
    small = saved(PHOTO.reduce(2), exif=exif(DateTimeOriginal="2020:01:01 09:00:00"))
    assert duplicates({"small": small, "large": saved(PHOTO)}) == {}
    assert duplicates(numbered([PHOTO.reduce(2), PHOTO.crop((20, 20, 290, 230))])) == {}


def test_a_penalty_decides_only_between_equally_good_copies():
    files = numbered([PHOTO, PHOTO, PHOTO.reduce(2)])
    assert duplicates(files, penalties=np.array([2, 1, 0])) == {"0": "1", "2": "1"}
    assert duplicates(files, among=[1, 2]) == {"2": "1"}


def test_a_link_is_never_kept_over_its_target(tmp_path):
    (tmp_path / "holiday").mkdir()
    (tmp_path / "holiday/photo.jpg").write_bytes(saved(PHOTO))
    (tmp_path / "bb.jpg").symlink_to("holiday/photo.jpg")
    (tmp_path / "a.jpg").symlink_to("bb.jpg")
    source = open_source(str(tmp_path))
    found = duplicates(source.keys, None, source, penalties=np.array([0, 0, 2]))
    assert found == dict.fromkeys(["a.jpg", "bb.jpg"], "holiday/photo.jpg")
    assert duplicates(source.keys, None, source, among=[0, 1]) == {"a.jpg": "bb.jpg"}


def test_one_file_that_is_listed_through_a_linked_folder_is_not_its_own_duplicate(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/photo.jpg").write_bytes(saved(PHOTO))
    (tmp_path / "b").symlink_to("a")
    assert duplicates({name: tmp_path / name / "photo.jpg" for name in "ab"}) == {}


def test_a_file_that_is_gone_or_damaged_replaces_nothing(tmp_path):
    files = {"a": tmp_path / "gone.jpg", "b": b"no image", "cc": saved(PHOTO), "dd": saved(PHOTO)}
    assert duplicates(files, torch.ones(4, 8)) == {"dd": "cc"}


@pytest.mark.parametrize("n", [0, 1, 2, 50])
def test_identical_files(n):
    files = dict.fromkeys(map(str, range(n)), saved(PHOTO))
    assert duplicates(files, torch.ones(n, 8)) == dict.fromkeys(list(files)[1:], "0")


def test_blank_frames_are_outliers_and_faint_pictures_are_not_blank():
    noise = np.random.default_rng(0).normal(8, 3, (400, 400, 3)).clip(0).astype(np.uint8)
    flat = [Image.new("RGB", (50, 50), colour) for colour in ("black", "white", "blue")]
    files = numbered([*flat, Image.fromarray(noise), mask(20, 1), icon(3), PHOTO])
    files |= {"lens cap": saved(Image.fromarray(noise)), "stars": saved(sky(0), quality=92)}
    assert np.flatnonzero(finder(files).outliers().flags).tolist() == [0, 1, 2, 3, 7]


@pytest.mark.parametrize("mode", ["L", "LA"])
def test_one_pixel_tells_two_large_graphics_apart(mode):
    first = drawn("L", (3000, 3000), "ellipse", (500, 500, 2000, 2500), 200)
    (edited := first.copy()).putpixel((2500, 100), 1)
    if mode == "LA":
        for image in (first, edited):
            image.putalpha(first.getchannel("L").point(lambda grey: 255 - grey // 2))
    files = numbered([first, edited]) | {"copy": saved(first, "PNG", compress_level=1)}
    assert [sorted(pair) for pair in duplicates(files).items()] == [["0", "copy"]]

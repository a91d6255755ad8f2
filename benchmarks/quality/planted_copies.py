"""Copies of a set's photos, as sharing and augmentation make them. The files never change."""

import random
from pathlib import Path

from PIL import Image, ImageEnhance, ImageOps

from lightning_app.data.sources import open_source

SHARING = ("resized", "recompressed", "cropped", "all three")
AUGMENTATION = ("mirrored", "turned", "tilted", "brightened")
PHOTOS_WITH_EVERY_EDIT = 0.1  # The other photos get one copy.


def plant(images, count, folder, seed=0, edits=SHARING):
    """Write `count` copies to `folder`, and return each file's original key and edit."""
    source, chance = open_source(images), random.Random(seed)
    keys = chance.sample(sorted(sample.key for sample in source.read()), count)
    several = round(PHOTOS_WITH_EVERY_EDIT * count * 3 / len(edits))
    plan = [(key, edit) for key in keys[:several] for edit in edits]
    plan += [(key, edits[row % len(edits)]) for row, key in enumerate(keys[several:])]
    plan = plan[:count]
    photos = {sample.key: sample.decode(10_000) for sample in source.fetch(dict(plan))}
    planted = {}
    for row, (key, edit) in enumerate(plan):
        image, quality = edited(photos[key], edit, chance)
        image.save(Path(folder, f"{row:05d}.jpg"), quality=quality)
        planted[f"{row:05d}.jpg"] = key, edit
    return planted


def edited(image, edit, chance):
    """Return a copy, and the JPEG quality to save it with."""
    quality = 90
    if edit in ("cropped", "all three"):  # 5 to 15% of each side goes, from anywhere
        width, height = (round(side * chance.uniform(0.85, 0.95)) for side in image.size)
        left, top = chance.randint(0, image.width - width), chance.randint(0, image.height - height)
        image = image.crop((left, top, left + width, top + height))
    if edit in ("resized", "all three"):
        scale = chance.uniform(0.5, 0.8)
        method = chance.choice([Image.BILINEAR, Image.BICUBIC, Image.LANCZOS])
        image = image.resize([round(side * scale) for side in image.size], method)
    if edit == "recompressed":
        quality = chance.randint(20, 60)
    if edit == "all three":
        quality = chance.randint(50, 80)
    if edit == "mirrored":
        image = ImageOps.mirror(image)
    if edit == "turned":
        image = image.rotate(chance.choice([90, 180, 270]), expand=True)
    if edit == "tilted":  # The corners are black, and half of the copies grow to hold the photo.
        degrees = chance.choice([-1, 1]) * chance.uniform(3, 30)
        image = image.rotate(degrees, Image.BILINEAR, expand=chance.random() < 0.5)
    if edit == "brightened":  # or darkened
        factor = chance.uniform(1.1, 1.5) ** chance.choice([1, 1, -1])
        image = ImageEnhance.Brightness(image).enhance(factor)
    return image, quality

"""The demo: crops of openly licensed photos that scikit-image ships. It is never a benchmark."""

import io
import random
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from PIL import Image

from lightning_app.data.images import Sample
from lightning_app.data.shards import write_shards
from lightning_app.files import cache_folder, staged

NOTICE = "This is the demo: crops of a few sample photos. It shows that everything runs, no more."

# All are CC0 or in the public domain. The tags and captions are model-written; the first tag is
# the label.
_PHOTOS = {
    "astronaut.png": (("astronaut", "flag"), "a smiling astronaut in an orange suit"),
    "camera.png": (("photographer", "camera", "tripod"), "a man with a camera on a tripod"),
    "chelsea.png": (("cat",), "the face of a tabby cat"),
    "coffee.png": (("espresso", "cup", "saucer", "spoon"), "a cup of espresso on a red saucer"),
    "coins.png": (("coin",), "old coins in rows"),
    "rocket.jpg": (("rocket", "tower"), None),
}
_CROPS_PER_PHOTO = 8


def notice_for(images: object) -> str:
    """Return the warning that this is the demo if `images` is None, or else an empty string."""
    return NOTICE if images is None else ""


def demo_shard() -> Path:
    """Return the path of the demo shard, and create it in the cache on first use."""
    folder = cache_folder() / "demo-v2"
    if not (folder / "000000.tar").exists():
        with staged(folder) as stage:
            write_shards(_samples(), stage, len(_PHOTOS) * _CROPS_PER_PHOTO)
    return folder / "000000.tar"


def _samples() -> Iterator[Sample]:
    """Yield seeded random crops of each photo, with its tags and caption."""
    rng = random.Random(0)
    for name, (tags, caption) in _PHOTOS.items():
        photo = Sample(name, (files("skimage") / "data" / name).read_bytes()).decode()
        for number in range(_CROPS_PER_PHOTO):
            width, height = (round(side * rng.uniform(0.7, 1)) for side in photo.size)
            left, top = rng.randint(0, photo.width - width), rng.randint(0, photo.height - height)
            crop = photo.crop((left, top, left + width, top + height))
            crop.thumbnail((320, 320), Image.Resampling.LANCZOS)
            crop.save(buffer := io.BytesIO(), "JPEG", quality=90)
            key = f"{Path(name).stem}-{number}.jpg"
            yield Sample(key, buffer.getvalue(), tags[0], tags, caption)

"""Search's accuracy beside plain cosine search, and its speed: docs/search.md.

python -m benchmarks.quality.search recall DATA [--captions N]
python -m benchmarks.quality.search languages DATA
python -m benchmarks.quality.search negation DATA
python -m benchmarks.quality.search speed [--photos 10000] [--side 1600] [--repeats 3]

DATA holds everyday/, whose photos have five captions each, and coco-val/. `speed` needs a
temporary folder with room for the photos and 1 GB of cache.
"""

import argparse
import io
import os
import tempfile
import time
from importlib.resources import files
from pathlib import Path
from statistics import median

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from benchmarks.common import add_data
from benchmarks.quality.everyday import is_said, read_field
from benchmarks.speed.commands import seconds
from imagetaxa import search
from lightning_app.data.images import Sample
from lightning_app.data.listed import Listed
from lightning_app.data.sources import open_source
from lightning_app.embedding.hub import DEFAULT_VISION_LANGUAGE as MODEL
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.regions import RegionCachingEncoder, RegionEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import embed
from lightning_app.embedding.text import TextEncoder

PHOTOS = ["astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg"]
WORDS = {  # model-written translations
    "English": ["dog", "bicycle", "snow", "beach"],
    "German": ["Hund", "Fahrrad", "Schnee", "Strand"],
    "Spanish": ["perro", "bicicleta", "nieve", "playa"],
    "French": ["chien", "vélo", "neige", "plage"],
    "Russian": ["собака", "велосипед", "снег", "пляж"],
    "Arabic": ["كلب", "دراجة", "ثلج", "شاطئ"],
    "Hindi": ["कुत्ता", "साइकिल", "बर्फ", "समुद्र तट"],
    "Chinese": ["狗", "自行车", "雪", "海滩"],
    "Japanese": ["犬", "自転車", "雪", "浜辺"],
}
NEGATIONS = {
    "no people": (None, "person"),
    "a car without people": ("car", "person"),
    "a dining table with no chairs": ("dining table", "chair"),
    "a person, not a car": ("person", "car"),
}


def embedded(images):
    """The keys, and the unit embeddings in their order."""
    batches = list(
        embed(open_source(str(images)), {"": RegionCachingEncoder(MODEL, Runtime.create())})
    )
    keys = [sample.key for batch in batches for sample in batch.samples]
    return keys, F.normalize(torch.cat([batch.embeddings[""] for batch in batches]).float())


def recall(options):
    """Each photo's first caption is a query. The peer embeds it with transformers."""
    captions = read_field(options.data / "everyday", "captions")
    keys, embeddings = embedded(options.data / "everyday")
    queries = [captions[key][0] for key in keys[: options.captions]]
    plain = (TextEncoder(MODEL, Runtime.create())(queries) @ embeddings.T).topk(5).indices
    ours = [list(map(int, search(embeddings, query, top=5)["key"])) for query in queries]
    print("| search | R@1 | R@5 |\n|---|---|---|")
    for name, rows in {"`search`": torch.tensor(ours), "plain cosine": plain}.items():
        hits = (rows == torch.arange(len(queries))[:, None]).float()
        print(f"| {name} | {hits[:, 0].mean():.1%} | {hits.sum(1).mean():.1%} |")


def languages(options):
    """R-precision: of the best N photos, those whose captions say the word, where N do."""
    captions = read_field(options.data / "everyday", "captions")
    keys, embeddings = embedded(options.data / "everyday")
    truths = []
    for word in WORDS["English"]:
        spellings = [word, "bike"] if word == "bicycle" else [word]
        truths.append(
            {i for i, key in enumerate(keys) if any(is_said(s, captions[key]) for s in spellings)}
        )
    titles = (
        f"{word}, of {len(true)}" for word, true in zip(WORDS["English"], truths, strict=True)
    )
    print("| language |", " | ".join(titles), "|\n|---|---|---|---|---|")
    for language, words in WORDS.items():
        cells = []
        for word, true in zip(words, truths, strict=True):
            found = search(embeddings, word, top=len(true))["key"].astype(int)
            cells.append(f"`{word}` {len(true.intersection(found))}")
        print(f"| {language} |", " | ".join(cells), "|")


def negation(options):
    """Of the best 12 photos for a sentence, those that COCO says have each of its two things."""
    truth = read_field(options.data / "coco-val", "tags")
    keys, embeddings = embedded(options.data / "coco-val")
    print("| sentence | wanted | unwanted |\n|---|---|---|")
    for sentence, things in NEGATIONS.items():
        rows = search(embeddings, sentence, top=12)["key"].astype(int)
        counts = (sum(thing in truth[keys[row]] for row in rows) for thing in things)
        print(f"| {sentence} |", " | ".join(map(str, counts)), "|")


def make_folder(folder, count, side):
    """Write distinct copies of five photos, and cache each one's real embeddings for its copies."""
    originals, rng = {}, np.random.default_rng(0)
    for name in PHOTOS:
        pixels = np.asarray(
            Image.open(files("skimage") / "data" / name).resize((side, side * 3 // 4))
        )
        grainy = (pixels + rng.normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8)
        Image.fromarray(grainy).save(buffer := io.BytesIO(), "JPEG", quality=90)
        originals[name] = buffer.getvalue()
    runtime = Runtime.create()
    encoders = {"views": RegionEncoder(MODEL, runtime), "pooled": ImageEncoder(MODEL, runtime)}
    embeddings = {
        name: next(iter(embed(Listed(originals), {"": encoder}))).embeddings[""]
        for name, encoder in encoders.items()
    }
    for row, data in enumerate(originals.values()):
        digests = []
        for number in range(row, count, len(originals)):
            copy = data[:2] + b"\xff\xfe\x00\x0a%08d" % number + data[2:]  # a JPEG comment
            path = folder / f"album-{number // 250}" / f"IMG_{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(copy)
            digests.append(Sample("", copy).digest())
        for name, encoder in encoders.items():
            encoder.cache.put(digests, embeddings[name][[row] * len(digests)])
    return np.mean(list(map(len, originals.values())))


def speed(options):
    """Every query is new. The first run, which hashes the files, is not counted."""
    with tempfile.TemporaryDirectory() as name:
        work, photos = Path(name), Path(name, "photos")
        os.environ["IMAGETAXA_CACHE"] = str(work / "cache")
        size = make_folder(photos, options.photos, options.side)
        queries = (f"{turn} dogs on a beach" for turn in range(options.repeats + 1))
        _, *later = (seconds("search", photos, query) for query in queries)
        search(photos, "a dog")
        start, cpu_start = time.perf_counter(), time.process_time()
        search(photos, "a cat")
        call = time.perf_counter() - start, time.process_time() - cpu_start
    print(f"{options.photos:,} photos of {size / 1e3:.0f} kB\n")
    print("| command | wall time | CPU time |\n|---|---|---|")
    print("| `search` | {:.1f} s | {:.1f} s |".format(*map(median, zip(*later, strict=True))))
    print("| a later `search()` call | {:.1f} s | {:.1f} s |".format(*call))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parts = parser.add_subparsers(required=True)
    for part in (recall, languages, negation):
        (sub := parts.add_parser(part.__name__)).set_defaults(run=part)
        add_data(sub)
        if part is recall:
            sub.add_argument("--captions", type=int, help="use only the first photos' captions")
    (sub := parts.add_parser("speed")).set_defaults(run=speed)
    sub.add_argument("--photos", type=int, default=10_000)
    sub.add_argument("--side", type=int, default=1600)
    sub.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()

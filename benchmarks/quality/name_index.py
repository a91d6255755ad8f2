"""How often the shipped index gives an image the same best name as exact encoding.

python -m benchmarks.quality.name_index DATA [--sets NAME...] [--names 5000]

With `--names 67186` the sample is the whole vocabulary, which `vocabulary build` has to encode.
"""

import argparse
import random

import torch.nn.functional as F

from benchmarks.common import add_data, set_folders
from benchmarks.quality.discovery_sets import embed
from lightning_app.embedding.hub import DEFAULT_VISION_LANGUAGE
from lightning_app.embedding.index import embed_texts
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.text import TextEncoder
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.words.vocabulary import prompt
from lightning_app.vectors.neighbours import best_matches


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_data(parser, ["mini-imagenet", "dogs", "birds"])
    parser.add_argument("--names", type=int, default=5000)
    options = parser.parse_args()
    texts = [prompt(name) for name in random.Random(0).sample(wordnet.names(), options.names)]
    encoder = TextEncoder(DEFAULT_VISION_LANGUAGE, Runtime.create())
    exact, indexed = encoder(texts), embed_texts(encoder, texts)
    cosines = (exact * indexed).sum(1)
    print(f"cosine to the exact embedding: mean {cosines.mean():.4f}, least {cosines.min():.4f}")
    for images in set_folders(options):
        queries = F.normalize(embed(images).embeddings.float())
        same = best_matches(queries, exact, 1) == best_matches(queries, indexed, 1)
        print(f"{images}: the same best name for {same.float().mean():.1%} of {len(same):,} images")


if __name__ == "__main__":
    main()

"""Fill the cache for a folder of photos as `tag` would, with the model run on only a few of them.

python benchmarks/speed/fill_cache.py PHOTOS ORIGINALS

The first ORIGINALS photos are embedded, and the others get those embeddings in turn, with noise.
`against_release` runs this with each version on the path, so it uses only what both have.
"""

import sys
from dataclasses import replace

import torch
import torch.nn.functional as F

from lightning_app.data.sources import open_source
from lightning_app.embedding.regions import RegionEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import embed

NOISE = 0.005  # in each dimension, which gives a cosine of 0.99


@torch.no_grad()
def fill(folder, originals):
    source = open_source(folder)
    encoder = RegionEncoder("google/siglip2-base-patch16-224", Runtime.create())
    digests = [sample.digest() for sample in source.read()]
    if encoder.cache.get(digests[-1:])[0] is not None:
        return
    batches = embed(replace(source, keys=source.keys[:originals]), {"views": encoder})
    views = torch.cat([batch.embeddings["views"] for batch in batches]).float()
    torch.manual_seed(0)
    for start in range(originals, len(digests), originals):
        own = digests[start : start + originals]
        noisy = F.normalize(views + NOISE * torch.randn_like(views), dim=-1)
        encoder.cache.put(own, noisy[: len(own)])


if __name__ == "__main__":
    fill(sys.argv[1], int(sys.argv[2]))

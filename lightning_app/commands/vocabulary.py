"""`imagetaxa vocabulary build`: encode a vocabulary ahead of time, and compress it to an index."""

import argparse
from pathlib import Path

from lightning_app.commands.arguments import Commands


def register(commands: Commands) -> None:
    parser = commands.add_parser("vocabulary", help="encode names ahead of time")
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    build = actions.add_parser(
        "build",
        help="encode a vocabulary into the cache",
        description="Encode a vocabulary into the cache. If stopped, it resumes where it was.",
    )
    build.add_argument("--vocabulary", metavar="FILE", help="one name a line (default: WordNet)")
    build.add_argument(
        "--vision-language",
        metavar="MODEL",
        default="google/siglip2-base-patch16-224",
        help="a CLIP- or SigLIP-family model, by hub name or folder (default: %(default)s)",
    )
    build.add_argument("--out", type=Path, metavar="FILE", help="also write a compact .npz index")
    build.set_defaults(run=_build)


def _build(options: argparse.Namespace) -> None:
    from lightning_app.datamodules.sources import open_source
    from lightning_app.encoders.image import Collate, ImageEncoder
    from lightning_app.encoders.index import write_index
    from lightning_app.encoders.precision import best_device
    from lightning_app.encoders.text import TextEncoder
    from lightning_app.taxonomy.vocabulary import load_vocabulary, prompt

    texts = [prompt(name) for name in load_vocabulary(options.vocabulary, sensitive=True)]
    encoder = TextEncoder(options.vision_language, best_device())
    vectors = encoder(texts)
    print(f"{len(texts):,} names are in {encoder.cache.path}")
    if options.out:
        tower = ImageEncoder(options.vision_language, best_device())
        photos = Collate({"": tower})(list(open_source(None).read())).inputs[""]
        digest = encoder.pretrained.weights_digest
        write_index(options.out, digest, texts, vectors, tower.embed(photos).float())
        print(f"Their index is {options.out} ({options.out.stat().st_size / 1e6:.1f} MB)")

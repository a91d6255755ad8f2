"""`imagetaxa vocabulary build`: encode a vocabulary ahead of time, and compress it to an index."""

import argparse

from lightning_app.commands.arguments import Commands, add_vision_language
from lightning_app.files import user_path


def register(commands: Commands) -> None:
    parser = commands.add_parser("vocabulary", help="encode names ahead of time")
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    build = actions.add_parser(
        "build",
        help="encode a vocabulary into the cache",
        description="Encode a vocabulary into the cache. If stopped, it resumes where it was.",
    )
    build.add_argument(
        "--vocabulary", type=user_path, metavar="FILE", help="one name per line (default: WordNet)"
    )
    add_vision_language(build)
    build.add_argument(
        "--out", type=user_path, metavar="FILE", help="also write a compact .npz index"
    )
    build.set_defaults(run=_build)


def _build(options: argparse.Namespace) -> None:
    """Embed the vocabulary into the cache and, with --out, write a compressed index of it."""
    import torch

    from lightning_app.data.sources import open_source
    from lightning_app.embedding.image import ImageEncoder
    from lightning_app.embedding.index import write_index
    from lightning_app.embedding.runtime import Runtime
    from lightning_app.embedding.stage import embed
    from lightning_app.embedding.text import TextEncoder
    from lightning_app.taxonomy.words.vocabulary import load_vocabulary, prompt

    texts = [prompt(name) for name in load_vocabulary(options.vocabulary, sensitive=True)]
    encoder = TextEncoder(options.vision_language, Runtime.create())
    vectors = encoder(texts)
    print(f"{len(texts):,} names are in {encoder.cache.path}")
    if options.out:
        encoders = {"pooled": ImageEncoder(options.vision_language, encoder.runtime)}
        batches = embed(open_source(None), encoders)
        demo = torch.cat([batch.embeddings["pooled"] for batch in batches])
        write_index(options.out, encoder.pretrained.weights_digest, texts, vectors, demo.float())
        print(f"Their index is {options.out} ({options.out.stat().st_size / 1e6:.1f} MB)")

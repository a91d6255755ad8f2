"""Makes `additions.npz`: the default tree's texts that the two large shipped indexes lack.

Run `python -m lightning_app.commands.tag_index` after changing the tree or its entry-level words.
The large indexes stay as they are, since every version of them would stay in git.
"""

from lightning_app.encoders.index import SHIPPED, Index, write_index
from lightning_app.encoders.precision import best_device
from lightning_app.encoders.text import TextEncoder
from lightning_app.modules.tagger import HyperbolicTaggerModule
from lightning_app.taxonomy.descriptions import default_texts


def main() -> None:
    path = SHIPPED / "additions.npz"
    others = (Index(other) for other in SHIPPED.glob("*.npz") if other != path)
    texts = sorted(default_texts().difference(*(index.texts() for index in others)))
    encoder = TextEncoder(HyperbolicTaggerModule().architecture.vision_language, best_device())
    write_index(path, encoder.pretrained.weights_digest, texts, encoder(texts, "tags"))
    print(f"{path}: {len(texts):,} texts, {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()

"""Makes the shipped index of the default tree's texts, less those that the name index holds.

Run `python -m lightning_app.commands.tag_index` after changing the tree. Only new texts are
encoded, and the others are rounded once more. Delete the index first to encode them all afresh.
"""

from lightning_app.encoders.index import SHIPPED, embed_texts, write_index
from lightning_app.encoders.precision import best_device
from lightning_app.encoders.text import TextEncoder
from lightning_app.modules.tagger import HyperbolicTaggerModule
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.descriptions import describe
from lightning_app.taxonomy.vocabulary import prompt


def main() -> None:
    wanted = {text for tag in default_tree(sensitive=True).tags for text in describe(tag)}
    texts = sorted(wanted - set(map(prompt, wordnet.names())))
    encoder = TextEncoder(HyperbolicTaggerModule().architecture.vision_language, best_device())
    path = SHIPPED / "default-tree.npz"
    write_index(path, encoder.pretrained.weights_digest, texts, embed_texts(encoder, texts, "tags"))
    print(f"{path}: {len(texts):,} texts, {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()

"""Write `additions.npz`, an index of the default tree's texts that the two large indexes lack.

Run `python tools/tag_index.py` after changing the tree or its entry-level words. The large shipped
indexes are not rewritten, because git would keep every version of them.
"""

from lightning_app.embedding.hub import DEFAULT_VISION_LANGUAGE
from lightning_app.embedding.index import SHIPPED, Index, write_index
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.text import TextEncoder
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.words.descriptions import KIND_TEXTS, OTHER_KIND_TEXTS, describe
from lightning_app.taxonomy.words.entry_level import entry_words


def default_texts() -> set[str]:
    """Return every text needed to tag with the default tree, including its sensitive tags."""
    tags = enumerate(default_tree(sensitive=True).tags)
    texts = {text for index, tag in tags for text in describe(tag, index in entry_words())}
    return texts.union(OTHER_KIND_TEXTS, *KIND_TEXTS.values())


def main() -> None:
    path = SHIPPED / "additions.npz"
    others = (Index(other) for other in SHIPPED.glob("*.npz") if other != path)
    texts = sorted(default_texts().difference(*(index.texts() for index in others)))
    encoder = TextEncoder(DEFAULT_VISION_LANGUAGE, Runtime.create())
    write_index(path, encoder.pretrained.weights_digest, texts, encoder(texts, "tags"))
    print(f"{path}: {len(texts):,} texts, {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()

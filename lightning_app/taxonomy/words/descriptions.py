"""The texts that stand for a tag, and the background that a trained tagger's tags compete with."""

from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.tree import Tag
from lightning_app.taxonomy.words.entry_level import entry_words
from lightning_app.taxonomy.words.vocabulary import prompt


def describe(tag: Tag, entry_level: bool = False) -> list[str]:
    """A prompt, the name with the first clause of its definition, and the tag's descriptions.

    An `entry_level` word also stands alone, since a plain word is clearer than its definition.
    """
    name = tag.name.replace("_", " ").lower()
    meaning = tag.definition.partition(";")[0].strip()
    texts = [prompt(name), f"{name}: {meaning}" if meaning else name, *tag.descriptions]
    return [*texts, name] if entry_level and meaning else texts


def default_texts() -> set[str]:
    """Every text that tagging with the default tree needs, sensitive tags included."""
    tags = enumerate(default_tree(sensitive=True).tags)
    return {text for index, tag in tags for text in describe(tag, index in entry_words())}


def background_names() -> list[str]:
    """General words that between them cover any photo: the default tree's inner tags."""
    tree = default_tree()
    return [tree.names[parent] for parent in sorted(set(tree.parents) - {-1})]

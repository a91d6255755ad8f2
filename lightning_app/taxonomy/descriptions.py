"""The texts that stand for a tag, and the background that tags compete with."""

from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.tree import Tag
from lightning_app.taxonomy.vocabulary import prompt


def describe(tag: Tag) -> list[str]:
    """A prompt, the name with the first clause of its definition, and the tag's descriptions."""
    name = tag.name.replace("_", " ").lower()
    meaning = tag.definition.partition(";")[0].strip()
    return [prompt(name), f"{name}: {meaning}" if meaning else name, *tag.descriptions]


def background_names() -> list[str]:
    """General words that between them cover any photo: the default tree's inner tags."""
    tree = default_tree()
    return [tree.names[parent] for parent in sorted(set(tree.parents) - {-1})]

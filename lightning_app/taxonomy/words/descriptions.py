"""The texts that are embedded for a tag, and the background names for trained taggers."""

from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.tree import Tag
from lightning_app.taxonomy.words.entry_level import entry_words
from lightning_app.taxonomy.words.vocabulary import prompt


def describe(tag: Tag, entry_level: bool = False) -> list[str]:
    """Return the texts that represent a tag for the text encoder.

    These are a photo prompt, the name with the first clause of its definition, and the tag's
    descriptions. If `entry_level` is set, the bare name is included too, because a common word is
    clearer than its definition.
    """
    name = tag.name.replace("_", " ").lower()
    meaning = tag.definition.partition(";")[0].strip()
    texts = [prompt(name), f"{name}: {meaning}" if meaning else name, *tag.descriptions]
    return [*texts, name] if entry_level and meaning else texts


def default_texts() -> set[str]:
    """Return every text needed to tag with the default tree, including its sensitive tags."""
    tags = enumerate(default_tree(sensitive=True).tags)
    return {text for index, tag in tags for text in describe(tag, index in entry_words())}


def background_names() -> list[str]:
    """Return general words that together cover any photo: the default tree's non-leaf tags.

    A trained tagger's own tags compete with these.
    """
    tree = default_tree()
    return [tree.names[parent] for parent in sorted(set(tree.parents) - {-1})]

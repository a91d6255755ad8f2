"""The texts that are embedded for a tag, and the background names for trained taggers."""

from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.tree import Tag
from lightning_app.taxonomy.words.vocabulary import prompt

# Model-written texts for the default tree's kinds of image that consist of text and lines.
KIND_TEXTS = {
    "chart": [
        *("a chart", "a bar chart", "a line graph", "a pie chart", "a scatter plot"),
        *("a heat map with axes", "a plot of data with axes and labels"),
    ],
    "diagram": ["a diagram", "a flow chart", "a technical drawing"],
    "screenshot": [
        *("a screenshot", "a screenshot of a website", "a screenshot of a mobile app"),
        *("a screenshot of a chat", "a screenshot of a software window or dashboard"),
        "a screenshot of a social media post",
    ],
    "document": [
        *("a scanned document", "a page of printed text", "a printed form", "a presentation slide"),
        *("a receipt or an invoice", "a table of words and numbers", "a page of handwriting"),
    ],
}
OTHER_KIND_TEXTS = [
    *("a photo", "a close-up photo of a surface", "an aerial photo"),
    *(f"a photo of {it}" for it in ("a person", "an animal", "an object", "a place", "food")),
    *(f"a photo of a {it}" for it in ("room", "product in its package", "sign")),
    *("a photo of a computer on a desk", "a painting", "a drawing", "a cartoon"),
]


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


def background_names() -> list[str]:
    """Return general words that together cover any photo: the default tree's non-leaf tags.

    A trained tagger's own tags compete with these.
    """
    tree = default_tree()
    return [tree.names[parent] for parent in sorted(set(tree.parents) - {-1})]

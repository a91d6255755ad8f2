"""Finds the tags that a caption mentions."""

import re

from lightning_app.taxonomy.tree import Tree
from lightning_app.taxonomy.words.spellings import singulars

_MAX_PHRASE_WORDS = 5


def mentioned(caption: str, tree: Tree) -> set[int]:
    """Return the indices of the tags that a caption mentions by name, alias or plural.

    The longest matching phrase wins, so "hot dog" does not also match `dog`.
    """
    found = set()
    for clause in re.split(r"[,;:!?()\"]|\.\s", caption):
        words = re.findall(r"[^\W_]+(?:'[^\W_]+)?", clause.replace("’", "'"))
        while words:
            for length in range(min(len(words), _MAX_PHRASE_WORDS), 0, -1):
                if (tag := _find(" ".join(words[:length]), tree)) is not None:
                    found.add(tag)
                    break
            words = words[length:]
    return found


def _find(phrase: str, tree: Tree) -> int | None:
    forms = [phrase, phrase.removesuffix("'s"), *singulars(phrase)]
    return next((tag for tag in map(tree.find, forms) if tag is not None), None)

"""Categories and tags, and finding the one that a user means by a name."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from lightning_app.results.decisions import TagPath
from lightning_app.taxonomy.tree import Tree
from lightning_app.taxonomy.wordnet import find_synset, normalise, synset_id


@dataclass(frozen=True)
class Label:
    """A category or a tag."""

    name: str
    synset: str = ""  # a category's WordNet ID, if it has one
    definition: str = ""
    confidence: float = 1.0  # how likely a category's name is to be right, from 0 to 1
    runners_up: Sequence[str] = ()  # a category's next best names
    aliases: Sequence[str] = ()  # a tag's other names
    ancestors: Sequence[str] | None = None  # With None, it goes where the default tree has it.

    @cached_property
    def path(self) -> TagPath:
        """The names from the top level down to its own."""
        if self.ancestors is not None:
            return (*self.ancestors, self.name)
        from lightning_app.taxonomy.category_paths import category_path  # It imports nltk.

        return category_path(self.name, self.synset)


def labels_of(tree: Tree) -> list[Label]:
    """Return a label for each of a tree's tags, in order."""
    labels: list[Label] = []
    for tag in tree.tags:
        above = labels[tag.parent].path if tag.parent >= 0 else ()
        labels.append(Label(tag.name, "", tag.definition, aliases=tag.aliases, ancestors=above))
    return labels


def category_named(name: str, synset: str = "") -> Label:
    """Return the category that a user means by a name.

    Without a `synset`, it has the default tree's sense of that name, unless it is like `Daisy`.
    """
    from lightning_app.taxonomy.words.depictable import tag_named

    tag = None if synset else tag_named(name, sensitive=False)
    if tag and not is_personal_name(name, tag.name):
        synset = tag.synset or ""
    sense = find_synset(synset) if synset else None
    return Label(name, synset_id(sense), sense.definition()) if sense else Label(name)


def is_personal_name(typed: str, word: str) -> bool:
    """Return whether the user typed a common `word` as a proper name: `Daisy` for `daisy`."""
    return typed.istitle() and word.islower()


class TagIndex:
    """Finds the tag that a user's path means, and appends those that are new to `labels`."""

    def __init__(self, labels: Iterable[Label]) -> None:
        self.labels = list(labels)
        self._by_path = {label.path: index for index, label in enumerate(self.labels)}
        # In a clash, a name beats an alias, and then the earlier tag wins.
        last_first = list(enumerate(self.labels))[::-1]
        self._by_name = {normalise(it): at for at, tag in last_first for it in tag.aliases}
        self._by_name |= {normalise(tag.name): index for index, tag in last_first}

    def find(self, path: TagPath) -> int | None:
        """Return the tag at this path, or else one with its last name and no conflicting parent."""
        if path in self._by_path:
            return self._by_path[path]
        tag, parent_path = self._named(path[-1]), path[:-1]
        is_from_other_tree = parent_path not in self._by_path
        is_same = tag is not None and (is_from_other_tree or self._fits_under(tag, parent_path))
        return tag if is_same else None

    def place(self, path: TagPath) -> int:
        """Return the tag that a path means, and add it and its ancestors if they are new.

        A tag of that name elsewhere in the tree is another tag: `dog > daisy` is not the flower.
        """
        if path not in self._by_path:
            known = self._named(path[-1])
            if known is None or not self._fits_under(known, path[:-1]):
                known = self._add(path)
            self._by_path[path] = known
        return self._by_path[path]

    def _named(self, name: str) -> int | None:
        """Return the tag that has this name, alias or plural."""
        index = self._by_name.get(normalise(name))
        if index is None and not name.istitle():  # `Andreas` is not the plural of `Andrea`.
            from lightning_app.taxonomy.words.spellings import singulars

            found = (self._by_name.get(normalise(form)) for form in singulars(name))
            index = next((it for it in found if it is not None), None)
        return None if index is None or is_personal_name(name, self.labels[index].name) else index

    def _fits_under(self, tag: int, parent_path: TagPath) -> bool:
        """Return whether a tag is below this parent. A tag at the top level fits under any."""
        ancestors = self.labels[tag].path[:-1]
        if not ancestors or not parent_path:
            return True
        parent = self.find(parent_path)
        if parent is None:
            return False
        return ancestors[: len(self.labels[parent].path)] == self.labels[parent].path

    def _add(self, path: TagPath) -> int:
        ancestors = self.labels[self.place(path[:-1])].path if path[:-1] else ()
        label = Label(path[-1], ancestors=ancestors)
        index = self._by_path.setdefault(label.path, len(self.labels))
        if index == len(self.labels):
            self.labels.append(label)
            self._by_name.setdefault(normalise(label.name), index)
        return index

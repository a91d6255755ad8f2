"""Write the default method's vocabulary, `vocabulary.tsv`, and the index of its new texts.

Run `python tools/vocabulary.py` after changing the lists in taxonomy/data/names/, the default tree
or its entry-level words. The vocabulary is WordNet's names that a photo can show, some tags of the
default tree, and the model-written lists. A line of a list is `name` or `name | tier`, where 3 is a
basic word, 2 (the default) a common one, and 1 a rare one.
"""

from dataclasses import replace

from lightning_app.embedding.hub import DEFAULT_VISION_LANGUAGE
from lightning_app.embedding.index import SHIPPED, Index, write_index
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.text import TextEncoder
from lightning_app.files import read_text
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.sensitive import sensitive_names
from lightning_app.taxonomy.wordnet import normalise
from lightning_app.taxonomy.words import entry_level
from lightning_app.taxonomy.words.depictable import depictable_senses, is_listed, tag_named
from lightning_app.taxonomy.words.vocabulary import TABLE, Candidate, default_candidates

# These lists have prompts of their own. The others have the usual one.
TEMPLATES = {
    "activity": "a photo of someone {}.",
    "colour": "a photo of something {}.",
    "condition": "a photo showing {}.",
    "kind": "a {}.",
    "land-cover": "an aerial photo of a {}.",
    "material": "a photo of something made of {}.",
    "texture": "a photo of a {} texture.",
}
# Names under these tags, such as `spectator` and `nightlife`, claim more than a photo shows.
INTERPRETIVE = {"person", "activity", "event", "place", "gesture", "art", "picture"}


def wordnet_names() -> list[str]:
    """Return WordNet's names, and the default tree's tags that it lacks or names unusually."""
    names, entry_words = wordnet.names(), entry_level.entry_words()
    existing = set(map(normalise, names))
    return names + [
        tag.name.lower()
        for index, tag in enumerate(default_tree(sensitive=True).tags)
        if normalise(tag.name) not in existing
        and (index in entry_words or not tag.synset or has_misleading_name(tag.synset))
    ]


def has_misleading_name(synset: str) -> bool:
    """Return whether the synset's first lemma usually means something else, as `slot` does."""
    sense = wordnet.synset_by_id(synset)
    return wordnet.senses(wordnet.first_lemma(sense))[0] != sense


def is_allowed(name: str, sensitive: bool) -> bool:
    is_hidden = not sensitive and name in sensitive_names()
    return not is_hidden and bool(tag_named(name, sensitive) or depictable_senses(name, sensitive))


def from_wordnet(name: str) -> Candidate:
    sensitive = not is_allowed(name, sensitive=False)
    tag, senses = tag_named(name, sensitive), depictable_senses(name, sensitive)
    node = entry_level.find(name) if tag else entry_level.find_sense(senses[0])
    if tag and node is not None and (word := entry_level.entry_words().get(node)):
        return Candidate(name, familiarity=1, zipf=round(word.zipf, 2), sensitive=sensitive)
    usual = wordnet.senses(name)[:1]
    is_in_tree = bool(tag) or any(it in senses and is_listed(it, sensitive) for it in usual)
    interprets = node is not None and default_tree(sensitive=True).path(node)[0] in INTERPRETIVE
    return Candidate(name, familiarity=is_in_tree - interprets, sensitive=sensitive)


def without_respelling(name: str) -> str:
    """Replace another form of WordNet's name by it, since the two would compete for one thing.

    That is a longer form of an unambiguous name, as `basset hound` is of `basset`, or an animal's
    name with the same first word.
    """
    senses = wordnet.senses(name)
    if len(senses) != 1:
        return name
    lemma = wordnet.first_lemma(senses[0])
    words, own_words = normalise(lemma).split(), normalise(name).split()
    is_longer = "".join(words) in "".join(own_words) and len(wordnet.senses(lemma)) == 1
    is_entry = entry_level.find(lemma) in entry_level.entry_words()
    is_same_animal = senses[0].lexname() == "noun.animal" and words[0] == own_words[0]
    return lemma if is_longer or (is_same_animal and not is_entry) else name


def is_sensitive(name: str, topic: str) -> bool:
    """Return whether a listed name is sensitive in the sense that its list gives it."""
    if topic == "by-colour":  # The user asked for colours.
        return False
    nodes = [entry_level.find(name)]
    if name.endswith("ing"):  # `praying` is as sensitive as the activity `prayer`.
        nouns = (entry_level.find(name.removesuffix("ing") + end) for end in ("", "e", "er"))
        nodes += [it for it in nouns if it is not None and entry_level.facet(it) == "activity"]
    if any(it is not None and default_tree(sensitive=True).tags[it].sensitive for it in nodes):
        return True
    return topic not in ("activity", "living") and name.lower() in sensitive_names()


def candidates() -> list[Candidate]:
    plain = {
        normalise(name): from_wordnet(name) for name in wordnet_names() if is_allowed(name, True)
    }
    rows = {(key, ""): row for key, row in plain.items()}
    for path in sorted((TABLE.parent / "names").glob("*.txt")):
        topic, template = path.stem, TEMPLATES.get(path.stem.removeprefix("by-"), "")
        for line in read_text(path).splitlines():
            name, _, tier = line.partition(" | ")
            if not name or name.startswith("#"):
                continue
            if normalise(name) not in plain and normalise(without_respelling(name)) in plain:
                name = without_respelling(name)
            known = plain.get(key := normalise(name), Candidate(name))
            sensitive = is_sensitive(name, topic) and (key not in plain or known.sensitive)
            # A row for an aspect's basic word stands apart, since only that aspect uses it.
            place = key, topic if topic.startswith("by-") else template
            row = rows.get(place) or replace(known, template=template)
            rows[place] = replace(
                row,
                topics=(*row.topics, topic),
                tier=max(row.tier, int(tier or 2)),
                familiarity=max(row.familiarity, 0),
                sensitive=sensitive,
            )
    return list(rows.values())


def main() -> None:
    rows = candidates()
    lines = ["# Written by tools/vocabulary.py. The columns are the first fields of `Candidate`."]
    for row in rows:
        cells = row.name, row.template, ",".join(row.topics), row.tier, row.familiarity, row.zipf
        lines.append("\t".join(map(str, (*cells, int(row.sensitive)))))
    TABLE.write_text("\n".join(lines) + "\n", encoding="utf-8")
    path = SHIPPED / "vocabulary.npz"
    # additions.npz is rewritten when the tree changes, so this index does not rely on it.
    large = (Index(SHIPPED / name) for name in ("wordnet-siglip2-base.npz", "default-tree.npz"))
    prompts = {row.prompt for row in [*rows, *default_candidates("place", sensitive=False)]}
    texts = sorted(prompts.difference(*(index.texts() for index in large)))
    encoder = TextEncoder(DEFAULT_VISION_LANGUAGE, Runtime.create())
    write_index(path, encoder.pretrained.weights_digest, texts, encoder(texts))
    print(f"{len(rows):,} names; {path}: {len(texts):,} texts, {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()

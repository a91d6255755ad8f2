"""The true names of class folders such as `n02096051`, `n02096051-Airedale` and `002.Airedale`."""

import re
import warnings
from collections.abc import Collection

SYNSET_FOLDER = re.compile(r"(n[0-9]{8})(?:-(.*\w.*))?")
_NUMBERED_FOLDER = re.compile(r"([0-9]{3})\.([^\W\d_].*)")


def class_names(folders: Collection[str]) -> dict[str, str]:
    """Return the class's name for each of the distinct folder names that holds an id.

    A number counts as an id only if all the folders have one, and no number or name repeats.
    """
    numbered = [match for folder in folders if (match := _NUMBERED_FOLDER.fullmatch(folder))]
    if len({it[1] for it in numbered}) == len({it[2] for it in numbered}) == len(folders):
        return {match[0]: match[2].replace("_", " ") for match in numbered}
    return {folder: name for folder in folders if (name := synset_name(folder))}


def synset_name(folder: str) -> str | None:
    """Return the name after a WordNet 3.0 id, or else its first lemma. None if there is no id."""
    if not (match := SYNSET_FOLDER.fullmatch(folder)):
        return None
    # nltk takes a second to import, which ordinary folders do not need.
    from nltk.corpus.reader.wordnet import WordNetError

    from lightning_app.taxonomy.wordnet import first_lemma, synset_by_id

    try:
        with warnings.catch_warnings(action="ignore"):  # nltk warns of an unknown id.
            synset = synset_by_id(match[1])
    except WordNetError:
        return None
    if synset is None:
        return None
    return match[2].replace("_", " ") if match[2] else first_lemma(synset)

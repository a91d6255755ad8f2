"""Senses and names that are not used as labels unless the user asks for them.

They cover race, ethnicity and nationality, people's religion, sex and sexuality, pregnancy, illness
and disability, imprisonment, and slurs and insults. `build/sensitive_rules.py` derives them from
WordNet. That takes seconds, so the result is shipped as a file.
"""

import json
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_app.files import read_text
from lightning_app.taxonomy.wordnet import synset_id

if TYPE_CHECKING:
    from nltk.corpus.reader.wordnet import Synset

SHIPPED = Path(__file__).parent / "data" / "sensitive.json"


def is_sensitive(synset: "Synset | str") -> bool:
    """Return whether a noun sense (a synset, or an id such as n02084071) is sensitive."""
    identifier = synset if isinstance(synset, str) else synset_id(synset)
    return identifier in _shipped()["synsets"]


def sensitive_names() -> frozenset[str]:
    """Return the names in `wordnet.names()` that readers would take in a sensitive sense."""
    return _shipped()["names"]


@cache
def _shipped() -> dict[str, frozenset[str]]:
    return {key: frozenset(values) for key, values in json.loads(read_text(SHIPPED)).items()}

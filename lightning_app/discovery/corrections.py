"""Applying a report's saved labels to findings. It needs no model, and clusters nothing."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lightning_app.data.saved_labels import SavedLabel
from lightning_app.discovery.describe import Category, Findings
from lightning_app.taxonomy.senses import find_synset
from lightning_app.taxonomy.wordnet import normalise, synset_id
from lightning_app.taxonomy.words.depictable import tag_named

_ROUNDING = 0.0051  # The report rounds scores to two decimals.


@dataclass(frozen=True)
class Confirmed:
    """What the user has vouched for: the categories of some images, and some categories' names."""

    keys: Collection[str] = ()
    names: Collection[str] = ()


NOTHING_CONFIRMED = Confirmed()


def correct(findings: Findings, saved: Mapping[str, SavedLabel]) -> tuple[Findings, Confirmed]:
    """Return the findings as the report showed them, and what was confirmed there.

    Args:
        findings: The results to correct.
        saved: The labels of some or all images, by their exact keys. Any other image stays with
            its category, under the name that the category now has.
    """
    labels = {row: saved[key] for row, key in enumerate(findings.keys) if key in saved}
    by_name = defaultdict(list)
    for label in labels.values():
        by_name[normalise(label.name)].append(label)
    old = {normalise(category.name): category for category in findings.categories}
    ids = {name: index for index, name in enumerate(old | by_name)}

    new_ids = [ids[name] for name in _new_names(findings, labels)]
    assignments = np.array(new_ids)[findings.assignments]
    scores, outliers = findings.scores.copy(), findings.outliers.copy()
    for row, label in labels.items():
        assignments[row], outliers[row] = ids[normalise(label.name)], label.status == "outlier"
        scores[row] = 1 if label.is_confirmed else _unrounded(label.score, scores[row])

    ranks = np.empty(len(assignments))  # from 0 for a category's most typical image, towards 1
    for category in findings.categories:
        ranks[category.rows] = np.arange(len(category.rows)) / len(category.rows)
    sizes = np.bincount(assignments, minlength=len(ids))
    rows = np.split(np.lexsort((ranks, outliers, assignments)), sizes.cumsum()[:-1])
    order = np.argsort(-sizes, stable=True)
    described = [_category(old.get(name), by_name.get(name, ())) for name in ids]
    categories = [replace(described[at][0], rows=rows[at]) for at in order if sizes[at]]
    confirmed = Confirmed(
        {key for key, label in saved.items() if label.is_confirmed},
        {category.name for category, is_confirmed in described if is_confirmed},
    )
    columns = order.argsort()[assignments], scores, outliers
    return Findings(categories, findings.keys, *columns, findings.embeddings), confirmed


def _new_names(findings: Findings, labels: Mapping[int, SavedLabel]) -> list[str]:
    """Return each category's normalised name: that of most of its images that were not moved."""
    votes: list[Counter[str]] = [Counter() for _ in findings.categories]
    for row, label in labels.items():
        if label.status != "moved":
            votes[findings.assignments[row]][label.name] += 1
    pairs = zip(votes, findings.categories, strict=True)
    return [normalise(max(own, key=own.__getitem__, default=old.name)) for own, old in pairs]


def _category(old: Category | None, labels: Sequence[SavedLabel]) -> tuple[Category, bool]:
    """Return the category of one name, and whether the user confirmed that name.

    Args:
        old: The uncorrected category of that name, if there is one.
        labels: The saved labels that have it.
    """
    described = [label for label in labels if label.was]
    if old and not described:
        return old, False
    kept = next((it for it in described if normalise(it.was) == normalise(it.name)), None)
    label = kept or (described or labels)[0]
    sense = find_synset(synset) if (synset := _synset(label, bool(kept))) else None
    confidence, exact = label.confidence, old.confidence if old else None
    category = Category(
        name=label.name,
        synset=synset_id(sense) if sense else "",
        definition=sense.definition() if sense else "",
        confidence=1.0 if confidence is None else _unrounded(confidence, exact),
        runners_up=old.runners_up if old else [],
        rows=np.empty(0),
    )
    return category, confidence is None


def _synset(label: SavedLabel, is_kept: bool) -> str | None:
    """Return a category's sense. A new name has the default tree's, unless it is like `Daisy`."""
    if is_kept:
        return label.synset
    tag = tag_named(label.name, sensitive=False)
    return tag.synset if tag and label.name in (tag.name, tag.name.lower()) else None


def _unrounded(saved: float, exact: float | None) -> float:
    """Return `exact` if it is the value that the report rounded, or else `saved`."""
    return exact if exact is not None and abs(exact - saved) < _ROUNDING else saved

"""A folder of images whose labels, tags and captions come from a data set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from lightning_app.data.folder import ImageFolder
from lightning_app.data.images import Sample
from lightning_app.data.layouts.layout import Truth


@dataclass(frozen=True)
class AnnotatedFolder(ImageFolder):
    """An `ImageFolder` in which `truth` replaces the labels that the folders' names would give."""

    truth: Mapping[str, Truth] = field(default_factory=dict)  # by key
    labelled: Sequence[str] = ()  # the keys that GCD's published split labels, if there is one

    def _load(self, key: str) -> Sample:
        sample = super()._load(key)
        return replace(sample, **self.truth[key]._asdict()) if key in self.truth else sample


def published_labels(source: object) -> dict[str, str]:
    """Return the labels of a source's published GCD split by key. It is empty if there is none."""
    if not isinstance(source, AnnotatedFolder):
        return {}
    return {key: label for key in source.labelled if (label := source.truth[key].label)}

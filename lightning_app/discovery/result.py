"""The result of a discovery run, and the names in it that can be scored."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace

from lightning_app.data.labels import require_truth
from lightning_app.data.metadata import HOW_TO_NAME_CLASSES
from lightning_app.discovery.assigning import Assigner
from lightning_app.discovery.catalogue import Catalogue
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.corrections import NOTHING_CONFIRMED, Confirmed
from lightning_app.discovery.describe import Findings
from lightning_app.errors import InputError


@dataclass(frozen=True)
class DiscoveryResult:
    """The categories of a collection, and what is needed to write or score them."""

    images: EmbeddedImages
    findings: Findings
    labels: Mapping[str, str]  # those that the method was given, by key
    classifier: Callable[[], Catalogue]  # returns the catalogue, which may lack its `models`
    models: Callable[[], dict[str, str]]  # returns those, which needs the models' files
    confirmed: Confirmed = NOTHING_CONFIRMED
    is_reused: bool = False  # whether the categories are an earlier run's

    def make_catalogue(self) -> Catalogue:
        """Return the catalogue to save."""
        return replace(self.classifier(), models=self.models())

    def assigner(self) -> Assigner:
        """Return a function that assigns these and more images to the categories."""
        catalogue = self.classifier()
        return Assigner(catalogue) if self.is_reused else Assigner.of(catalogue, self.findings)

    def names_to_score(self) -> tuple[list[str], list[str], set[str]]:
        """Return the unlabelled images' predicted names, their true names, and the labels used."""
        truth = self.images.truth, self.images.truth_has_indices
        predicted, true = names_to_score(self.findings, *truth, self.labels)
        if not predicted:
            raise InputError("Every image is labelled, so none can be scored: give fewer labels.")
        return predicted, true, set(self.labels.values())


def names_to_score(
    findings: Findings, truth: Sequence[str], has_indices: bool, labelled: Container[str]
) -> tuple[list[str], list[str]]:
    """Return the predicted and the true names of the images whose keys are not in `labelled`."""
    true_names = true_labels(findings.keys, truth, has_indices)
    pairs = zip(findings.keys, findings.assignments, strict=True)
    predicted = [findings.categories[index].name for key, index in pairs if key not in labelled]
    return predicted, [name for key, name in true_names.items() if key not in labelled]


def true_labels(keys: Sequence[str], truth: Sequence[str], has_indices: bool) -> dict[str, str]:
    """Return each image's true name by key. A class's number cannot be scored or used as one."""
    if has_indices:
        raise InputError(f"The true labels are class indices, not names: {HOW_TO_NAME_CLASSES}")
    return require_truth(dict(zip(keys, truth, strict=True)))

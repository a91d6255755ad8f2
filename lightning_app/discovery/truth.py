"""The images' true labels, by which a discovery is scored."""

from lightning_app.collectives import gather_to_rank_zero
from lightning_app.data.labels import require_truth
from lightning_app.data.metadata import HOW_TO_NAME_CLASSES
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.errors import InputError


class TrueLabels:
    """Collects the true labels of batches, starting with any that are given."""

    def __init__(self, *batches: EmbeddedImages) -> None:
        self._parts = [(it.keys, it.truth, it.truth_has_indices) for it in batches]

    def add(self, images: EmbeddedImages) -> None:
        self._parts.append((images.keys, images.truth, images.truth_has_indices))

    def gather(self) -> None:
        """Move every rank's labels to rank 0."""
        self._parts = gather_to_rank_zero(self._parts)

    def by_key(self) -> dict[str, str]:
        """Return each image's true name. A class's number cannot be scored or used as one."""
        if any(has_indices for *_, has_indices in self._parts):
            raise InputError(f"The true labels are class indices, not names: {HOW_TO_NAME_CLASSES}")
        pairs = (pair for keys, truth, _ in self._parts for pair in zip(keys, truth, strict=True))
        return require_truth(dict(sorted(pairs)))

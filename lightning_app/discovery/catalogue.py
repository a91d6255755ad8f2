"""The catalogue: a run's categories, saved so that new images can be assigned to them later.

The file is a NumPy archive. `header` is JSON with the format's version, the digests of the models
and the categories' texts. The other arrays are the fields of `Space` and of `Catalogue`.
"""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self
from zipfile import BadZipFile

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.discovery.describe import Category, Findings, rows_by_cluster
from lightning_app.discovery.lexicon import Lexicon
from lightning_app.discovery.outliers import OUTLIER_RATIO
from lightning_app.discovery.problem import Problem
from lightning_app.discovery.refine import TEMPERATURE, cosine_to_own_cluster
from lightning_app.discovery.space import Space, choose_sample
from lightning_app.discovery.tuning import Tuning
from lightning_app.errors import InputError
from lightning_app.strings import Strings
from lightning_app.taxonomy.words.vocabulary import prompt
from lightning_app.vectors.kmeans import cluster_sums
from lightning_app.vectors.rows import CHUNK_ROWS, UnitRows, in_chunks

FILE = "catalogue.npz"
UNCORRECTED_FILE = "catalogue.uncorrected.npz"  # `imagetaxa correct` renames the file to this.
FORMAT_VERSION = 1
# The arrays' names in the file. `homes` holds the field `assignments`.
_ARRAYS = ("centres", "names", "least_fit", "seen", "homes", "scores", "outliers")


class Assigned(NamedTuple):
    """The places of M images in a catalogue."""

    assignments: Tensor  # [M]
    scores: Tensor  # [M]
    outliers: Tensor  # bool [M]
    cosines: Tensor  # [M], to the centres of their categories

    @classmethod
    def empty(cls) -> Self:
        """Return the places of no images."""
        dtypes = torch.long, torch.float, torch.bool, torch.float
        return cls(*(torch.empty(0, dtype=dtype) for dtype in dtypes))


@dataclass(frozen=True)
class Catalogue:
    """A classifier over the K categories of a finished run on N images.

    Attributes:
        models: The digest of each encoder's weights. A fast run has only `features`, which then
            stand in for the embeddings, and its `names` are zero.
        categories: The categories, with empty `rows`.
        space: The projection from embeddings to the R-dimensional clustering space.
        centres: [K, R], the categories' centres in that space.
        names: [K, D + 1], the weights and biases of a linear layer that scores an image's embedding
            against each category's name.
        least_fit: A scalar. A new image whose cosine to its centre is lower is an outlier.
        seen: [N], the sorted hashes of the run's embeddings. These images keep their results.
        assignments: [N], their categories, in the order of `seen`.
        scores: [N], their scores.
        outliers: Bool [N], which of them are outliers.
    """

    models: dict[str, str]
    categories: list[Category]
    space: Space
    centres: Tensor
    names: Tensor
    least_fit: Tensor
    seen: Tensor
    assignments: Tensor
    scores: Tensor
    outliers: Tensor

    @classmethod
    def of(
        cls,
        problem: Problem,
        findings: Findings,
        models: dict[str, str],
        tuning: Tuning | None = None,
    ) -> Self:
        """Build the catalogue of a run. `models` holds the digest of each encoder's weights."""
        tuning, device = tuning or Tuning(), problem.labels.device
        space = Space.fit(problem, choose_sample(problem, 0, 0), tuning)
        points = space(problem.embeddings, problem.features)
        assignments = torch.from_numpy(findings.assignments).to(device)
        sums = cluster_sums(points, assignments, len(findings.categories))
        least_fit = OUTLIER_RATIO * cosine_to_own_cluster(points, assignments, sums).median()
        names = points.new_zeros(len(sums), len(space.image_mean))
        if tuning.text:
            names = tuning.text * _name_vectors(problem.lexicon, findings.categories)
        offsets = names @ (tuning.centring * problem.embeddings.mean)
        seen, order = _hashes(problem.embeddings.raw.cpu()).sort(stable=True)
        columns = findings.assignments, findings.scores, findings.outliers
        return cls(
            models,
            [replace(category, rows=np.empty(0)) for category in findings.categories],
            Space(*(part.cpu() for part in space)),
            F.normalize(sums).cpu(),
            torch.cat([names, -offsets[:, None]], 1).cpu(),
            least_fit.cpu(),
            seen,
            *(torch.from_numpy(column)[order] for column in columns),
        )

    def sort(self, keys: Strings, embeddings: Tensor, features: Tensor) -> Findings:
        """Assign M images to the categories. Each image's result is independent of the others.

        Args:
            keys: The images' keys.
            embeddings: [M, D], from the vision-language model.
            features: [M, F], from the self-supervised model.

        Returns:
            The findings, which list only the categories that received an image.
        """
        return self.findings(keys, self.assign(embeddings, features), UnitRows(embeddings))

    def assign(self, embeddings: Tensor, features: Tensor) -> Assigned:
        """Return the results of `sort`, by the categories' indices in this catalogue."""
        hashes, units = _hashes(embeddings), UnitRows(embeddings)
        points, best = self.space(units, UnitRows(features)), []
        for rows in in_chunks(torch.arange(len(embeddings)), self.centres):
            logits = points[rows] @ self.centres.T
            logits += F.linear(units[rows], self.names[:, :-1], self.names[:, -1])
            best.append(logits.div_(TEMPERATURE).softmax(1).max(1))
        scores, assignments = map(torch.cat, zip(*best, strict=True))
        positions = torch.searchsorted(self.seen, hashes).clamp(max=len(self.seen) - 1)
        is_seen = self.seen[positions] == hashes
        assignments, scores = (
            self.assignments[positions].where(is_seen, assignments),
            self.scores[positions].where(is_seen, scores),
        )
        cosines = (points * self.centres[assignments]).sum(1)
        outliers = self.outliers[positions].where(is_seen, cosines < self.least_fit)
        return Assigned(assignments, scores, outliers, cosines)

    def findings(
        self, keys: Strings, assigned: Assigned, embeddings: UnitRows, sizes: Tensor | None = None
    ) -> Findings:
        """Group assigned images by category, the largest first, and leave out the empty ones.

        If the images are only a part of a collection, `sizes` [K] are its categories' sizes.
        """
        assignments, scores, outliers, cosines = assigned
        sizes = assignments.bincount() if sizes is None else sizes
        order = sizes.argsort(descending=True, stable=True)
        rows_of = rows_by_cluster(assignments, cosines, len(sizes))
        categories = [
            replace(self.categories[category], rows=rows_of[category])
            for category in order[sizes[order] > 0].tolist()
        ]
        columns = order.argsort()[assignments].numpy(), scores.numpy(), outliers.numpy()
        return Findings(categories, keys, *columns, embeddings)

    def save(self, folder: Path) -> None:
        """Write catalogue.npz in `folder`."""
        texts = [asdict(category) | {"rows": None} for category in self.categories]
        header = {"version": FORMAT_VERSION, "models": self.models, "categories": texts}
        arrays = self.space._asdict() | {
            name: getattr(self, "assignments" if name == "homes" else name) for name in _ARRAYS
        }
        np.savez(folder / FILE, header=json.dumps(header).encode(), **arrays)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read catalogue.npz from `folder`. Raises `InputError` if it is missing or damaged."""
        if (folder / UNCORRECTED_FILE).exists() and not (folder / FILE).exists():
            raise InputError(
                f"{folder} was corrected, so its catalogue is out of date: run `discover` on its "
                "images with the saved file as --labels, which makes a new one."
            )
        try:
            with np.load(folder / FILE) as archive:
                header = json.loads(archive["header"].item())
                if header["version"] > FORMAT_VERSION:
                    raise InputError(f"{folder} is from a newer imagetaxa: upgrade to read it.")
                arrays = [torch.from_numpy(archive[name]) for name in (*Space._fields, *_ARRAYS)]
        except (FileNotFoundError, NotADirectoryError, BadZipFile, EOFError, KeyError, ValueError):
            raise InputError(
                f"{folder / FILE} is missing or damaged: give a folder that `discover` wrote."
            ) from None
        categories = [Category(**texts | {"rows": np.empty(0)}) for texts in header["categories"]]
        split = len(Space._fields)
        return cls(header["models"], categories, Space(*arrays[:split]), *arrays[split:])


def _name_vectors(lexicon: Lexicon, categories: list[Category]) -> Tensor:
    """Return the names' text embeddings [K, D]. Phrases are not in the lexicon, so are encoded."""
    rows = {name: row for row, name in enumerate(lexicon.names)}
    vectors = lexicon.vectors[[rows.get(category.name, 0) for category in categories]]
    if phrases := [index for index, category in enumerate(categories) if category.name not in rows]:
        texts = [prompt(categories[index].name) for index in phrases]
        vectors[phrases] = lexicon.encode(texts).to(vectors)
    return vectors


def _hashes(embeddings: Tensor) -> Tensor:
    """Return a 64-bit hash [N] of each embedding, which identifies a photo under any file name."""
    factors = np.random.PCG64(0).random_raw(embeddings.shape[1]).view(np.int64) | 1
    bits = (part.half().view(torch.int16).numpy() for part in embeddings.split(CHUNK_ROWS))
    return torch.from_numpy(np.concatenate([part @ factors for part in bits]))

"""A run's categories in a form that later images can be sorted into, and its file.

The file is a NumPy archive. `header` is JSON with the format's version, the digests of the models
and the categories' texts. The other arrays are the fields of `Space` and of `Catalogue`.
"""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.discovery.describe import OUTLIER, Category, Findings, members
from lightning_app.discovery.kmeans import cluster_sums
from lightning_app.discovery.lexicon import Lexicon
from lightning_app.discovery.problem import Problem, in_parts
from lightning_app.discovery.refine import TEMPERATURE, fit_to_own
from lightning_app.discovery.rows import PART, UnitRows
from lightning_app.discovery.space import Space, choose_sample
from lightning_app.discovery.tuning import Tuning
from lightning_app.errors import InputError
from lightning_app.strings import Strings
from lightning_app.taxonomy.words.vocabulary import prompt

FILE = "catalogue.npz"
FORMAT_VERSION = 1
_ARRAYS = ("centres", "names", "least_fit", "seen", "homes", "scores", "outliers")  # as stored


@dataclass(frozen=True)
class Catalogue:
    models: dict[str, str]  # the digest of each encoder's weights
    categories: list[Category]  # without their rows
    space: Space
    centres: Tensor  # [K, R], in that space
    names: Tensor  # [K, D + 1]; an image's fit to each name is linear in its embedding
    least_fit: Tensor  # A new image that is less like its centre is an outlier.
    # The run's own N images, which stay where they are.
    seen: Tensor  # their sorted signatures
    assignments: Tensor
    scores: Tensor
    outliers: Tensor

    @classmethod
    def of(cls, problem: Problem, findings: Findings, models: dict[str, str]) -> Self:
        tuning, device = Tuning(), problem.labels.device
        space = Space.fit(problem, choose_sample(problem, 0, 0), tuning)
        points = space(problem.embeddings, problem.features)
        assignments = torch.from_numpy(findings.assignments).to(device)
        sums = cluster_sums(points, assignments, len(findings.categories))
        least_fit = OUTLIER * fit_to_own(points, assignments, sums).median()
        names = tuning.text * _name_vectors(problem.lexicon, findings.categories)
        offsets = names @ (tuning.centring * problem.embeddings.mean)
        seen, order = _signatures(problem.embeddings.raw.cpu()).sort(stable=True)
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

    def sort(self, keys: Strings, images: Tensor, features: Tensor) -> Findings:
        """No image's result depends on the others."""
        signatures, units = _signatures(images), UnitRows(images)
        points, best = self.space(units, UnitRows(features)), []
        for rows in in_parts(torch.arange(len(images)), self.centres):
            named = F.linear(units[rows], self.names[:, :-1], self.names[:, -1])
            best.append(((points[rows] @ self.centres.T + named) / TEMPERATURE).softmax(1).max(1))
        scores, assignments = map(torch.cat, zip(*best, strict=True))
        places = torch.searchsorted(self.seen, signatures).clamp(max=len(self.seen) - 1)
        old = self.seen[places] == signatures
        assignments, scores = (
            self.assignments[places].where(old, assignments),
            self.scores[places].where(old, scores),
        )
        fits = (points * self.centres[assignments]).sum(1)
        outliers = self.outliers[places].where(old, fits < self.least_fit)
        sizes = assignments.bincount(minlength=len(self.categories))
        order, rows_of = sizes.argsort(descending=True, stable=True), members(assignments, fits)
        categories = [
            replace(self.categories[category], rows=rows_of[category])
            for category in order[sizes[order] > 0].tolist()
        ]
        columns = order.argsort()[assignments].numpy(), scores.numpy(), outliers.numpy()
        return Findings(categories, keys, *columns, units)

    def save(self, folder: Path) -> None:
        texts = [asdict(category) | {"rows": None} for category in self.categories]
        header = {"version": FORMAT_VERSION, "models": self.models, "categories": texts}
        arrays = self.space._asdict() | {
            name: getattr(self, "assignments" if name == "homes" else name) for name in _ARRAYS
        }
        np.savez(folder / FILE, header=json.dumps(header).encode(), **arrays)

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            with np.load(folder / FILE) as archive:
                header = json.loads(archive["header"].item())
                if header["version"] > FORMAT_VERSION:
                    raise InputError(f"{folder} is from a later imagetaxa: upgrade to read it.")
                arrays = [torch.from_numpy(archive[name]) for name in (*Space._fields, *_ARRAYS)]
        except (FileNotFoundError, NotADirectoryError, BadZipFile, EOFError, KeyError, ValueError):
            raise InputError(
                f"{folder / FILE} is missing or damaged: name a folder that `discover` wrote."
            ) from None
        categories = [Category(**texts | {"rows": np.empty(0)}) for texts in header["categories"]]
        split = len(Space._fields)
        return cls(header["models"], categories, Space(*arrays[:split]), *arrays[split:])


def _name_vectors(lexicon: Lexicon, categories: list[Category]) -> Tensor:
    """[K, D]. A phrase is not in the lexicon, and is encoded."""
    rows = {name: row for row, name in enumerate(lexicon.names)}
    vectors = lexicon.vectors[[rows.get(category.name, 0) for category in categories]]
    if phrases := [place for place, category in enumerate(categories) if category.name not in rows]:
        texts = [prompt(categories[place].name) for place in phrases]
        vectors[phrases] = lexicon.encode(texts).to(vectors)
    return vectors


def _signatures(embeddings: Tensor) -> Tensor:
    """[N]: a 64-bit hash of each embedding, which knows a photo under any file name."""
    factors = np.random.PCG64(0).random_raw(embeddings.shape[1]).view(np.int64) | 1
    bits = (part.half().view(torch.int16).numpy() for part in embeddings.split(PART))
    return torch.from_numpy(np.concatenate([part @ factors for part in bits]))

"""The catalogue: a run's categories, saved so that new images can be assigned to them later.

The file is a NumPy archive. `header` is JSON with the format's version, the digests of the models
and the categories' texts. The other arrays are the fields of `Space` and of `Classifier`, two of
them under the older names in `_NAMES_IN_FILE`.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.outliers import OUTLIER_RATIO, counted_rows
from lightning_app.discovery.problem import Lexicon, Problem
from lightning_app.discovery.refine import cosine_to_own_cluster
from lightning_app.discovery.space import Space, choose_sample
from lightning_app.discovery.tuning import Tuning
from lightning_app.errors import InputError, check_version
from lightning_app.results.labels import Label
from lightning_app.results.run import Run, one_hot
from lightning_app.vectors.kmeans import cluster_means, cluster_sums
from lightning_app.vectors.rows import CHUNK_ROWS, UnitRows, in_chunks

FILE = "catalogue.npz"
_UNCORRECTED_FILE = "catalogue.uncorrected.npz"  # its name in a run that 0.1.0 corrected
FORMAT_VERSION = 1
_ARRAYS = ("centres", "names", "min_cosine", "seen", "assignments", "scores", "outliers")
_NAMES_IN_FILE = {it: it for it in _ARRAYS} | {"min_cosine": "least_fit", "assignments": "homes"}
_TEXTS = ("name", "synset", "definition", "confidence", "runners_up")


@dataclass(frozen=True)
class Classifier:
    """A classifier over the K categories of a finished run on N images, which keep their results.

    A fast run's only model is `features`. They stand in for the embeddings, and `names` are zero.
    """

    models: Mapping[str, str]  # the digest of each encoder's weights
    categories: Sequence[Label]  # Two that the user merged have the same name.
    space: Space  # projects embeddings to R dimensions
    centres: Tensor  # [K, R], the categories' centres in that space
    names: Tensor  # [K, D + 1], the weights and biases that score an embedding against each name
    min_cosine: Tensor  # A new image whose cosine to its centre is below this scalar is an outlier.
    seen: Tensor  # [N], the sorted hashes of the run's embeddings
    assignments: Tensor  # [N], those images' categories
    scores: Tensor  # [N]
    outliers: Tensor  # bool [N]
    # The settings that name the models, if no config.yaml has them
    model_names: Mapping[str, str] = field(default_factory=dict, kw_only=True)

    @classmethod
    def fit(cls, problem: Problem, run: Run, tuning: Tuning) -> Self:
        """Build the classifier of a method's result. It has no `models` yet."""
        space = Space.fit(problem.views, choose_sample(problem, 0, 0), tuning)
        names = space.image_mean.new_zeros(len(run.labels), len(space.image_mean) + 1)
        if tuning.text:
            tuning = problem.lexicon.adapt(tuning)
            vectors, priors = _name_vectors(problem.lexicon, run.labels)
            biases = priors - vectors @ (tuning.centring * problem.embeddings.mean)
            names = tuning.text * torch.cat([vectors, biases[:, None]], 1)
        return cls._from_run(problem.views, run, space, names)

    def refit(self, images: EmbeddedImages, run: Run, space: Space | None = None) -> Self:
        """Return a classifier of other categories: those that `run` gives to `images`.

        A user's name may mean nothing to the text model. So a category that this classifier lacks
        is scored by whichever of this one's names fits its images best.
        """
        embeddings, assignments = UnitRows(images.embeddings), torch.from_numpy(run.assignments)
        means = cluster_means(embeddings, assignments.long(), len(run.labels))
        best = self._name_scores(means).argmax(1).tolist()
        own = {label.name: row for row, label in enumerate(self.categories)}
        rows = [own.get(label.name, row) for label, row in zip(run.labels, best, strict=True)]
        classifier = self._from_run(images.views, run, space or self.space, self.names[rows])
        return replace(classifier, models=self.models)

    @classmethod
    def _from_run(cls, views: Sequence[UnitRows], run: Run, space: Space, names: Tensor) -> Self:
        """Build a classifier on the CPU, given the embeddings and the features of a run."""
        points, assignments = space(*views), torch.from_numpy(run.assignments).long()
        clusters = assignments.to(points.device)
        counted = counted_rows(views, clusters, run.typicality)
        points, clusters = points[counted], clusters[counted]
        sums = cluster_sums(points, clusters, len(run.labels))
        min_cosine = OUTLIER_RATIO * cosine_to_own_cluster(points, clusters, sums).median()
        seen, order = _hashes(views[0].raw.cpu()).sort(stable=True)
        scores, outliers = torch.from_numpy(run.scores.data).float(), torch.from_numpy(run.outliers)
        fitted = F.normalize(sums).cpu(), names.cpu(), min_cosine.cpu()
        space = Space(*(part.cpu() for part in space))
        results = assignments[order], scores[order], outliers[order]
        return cls({}, run.labels, space, *fitted, seen, *results)

    def sort(self, images: EmbeddedImages) -> Run:
        """Assign images to the categories. Each image's result is independent of the others."""
        run = replace(self.assign(images), embeddings=images.embeddings, skipped=images.skipped)
        return run.with_categories(run.labels, run.assignments, run.scores.data)

    def assign(self, images: EmbeddedImages) -> Run:
        """Return the results of `sort`, with all of `categories` as the labels, in their order."""
        hashes, (units, features) = _hashes(images.embeddings), images.views
        points, best = self.space(units, features), []
        for rows in in_chunks(torch.arange(len(points)), self.centres):
            best.append(self._probabilities(points[rows], units[rows]).max(1))
        scores, assignments = map(torch.cat, zip(*best, strict=True))
        positions = torch.searchsorted(self.seen, hashes).clamp(max=len(self.seen) - 1)
        is_seen = self.seen[positions] == hashes
        assignments = self.assignments[positions].where(is_seen, assignments)
        scores = self.scores[positions].where(is_seen, scores)
        cosines, min_cosine = (points * self.centres[assignments]).sum(1), self.min_cosine
        if len(self.centres) == 1:
            cosines, min_cosine = self._cosines_to_mean(units[:], features[:])
        outliers = self.outliers[positions].where(is_seen, cosines < min_cosine)
        sparse = one_hot(assignments.numpy(), scores.numpy(), len(self.categories))
        columns = self.categories, sparse, outliers.numpy(), cosines.numpy()
        return Run("discover", images.keys, images.pictures, *columns)

    def probabilities(self, embeddings: Tensor, features: Tensor) -> Tensor:
        """Return the categories' probabilities [M, K] for new images. ONNX models trace this."""
        units = F.normalize(embeddings)
        centred = self.space.centred(units, F.normalize(features))
        return self._probabilities(F.normalize(centred @ self.space.projection), units)

    def _cosines_to_mean(self, units: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the cosines [M] to an only category, and the least one of an inlier.

        That category's mean is the origin of `space`, so the embeddings are compared uncentred.
        """
        means = self.space.image_mean, self.space.feature_mean
        cosines = F.cosine_similarity(units, means[0]) + F.cosine_similarity(features, means[1])
        typical = means[0].norm() + means[1].norm()  # Unit vectors' mean cosine to their mean
        return cosines / 2, OUTLIER_RATIO * typical / 2

    def _probabilities(self, points: Tensor, units: Tensor) -> Tensor:
        scores = points @ self.centres.T + self._name_scores(units)
        return (scores / Tuning.temperature).softmax(1)

    def _name_scores(self, embeddings: Tensor) -> Tensor:
        return F.linear(embeddings, self.names[:, :-1], self.names[:, -1])

    def save(self, folder: Path) -> None:
        """Write catalogue.npz in `folder`."""
        texts = [{name: getattr(label, name) for name in _TEXTS} for label in self.categories]
        header = {"version": FORMAT_VERSION, "models": self.models, "categories": texts}
        header["model_names"] = self.model_names
        arrays = {name: getattr(self, own) for own, name in _NAMES_IN_FILE.items()}
        arrays = self.space._asdict() | arrays
        np.savez(folder / FILE, header=json.dumps(header).encode(), **arrays)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read catalogue.npz from `folder`. Raises `InputError` if it is missing or damaged."""
        path = folder / (FILE if (folder / FILE).exists() else _UNCORRECTED_FILE)
        try:
            with np.load(path) as file:
                header = json.loads(file["header"].item())
                check_version(folder, header["version"], FORMAT_VERSION)
                space = Space(*(torch.from_numpy(file[name]) for name in Space._fields))
                arrays = [torch.from_numpy(file[name]) for name in _NAMES_IN_FILE.values()]
        except (FileNotFoundError, NotADirectoryError, BadZipFile, EOFError, KeyError, ValueError):
            raise InputError(
                f"{folder / FILE} is missing or damaged: give a folder that `discover` wrote."
            ) from None
        categories = [Label(*(texts[name] for name in _TEXTS)) for texts in header["categories"]]
        model_names = header.get("model_names", {})
        return cls(header["models"], categories, space, *arrays, model_names=model_names)


def _name_vectors(lexicon: Lexicon, categories: Sequence[Label]) -> tuple[Tensor, Tensor]:
    """Return the names' text embeddings [K, D] and priors [K]. A phrase has its subject's."""
    # Of the prompts for one name, the one with the highest prior comes last, and is kept.
    rows = {lexicon.names[row]: row for row in lexicon.priors.argsort().tolist()}
    own = []
    for name in (category.name for category in categories):
        while name not in rows:  # Remove the qualifier.
            name = name[:-1]
        own.append(rows[name])
    return lexicon.vectors[own], lexicon.priors[own]


def _hashes(embeddings: Tensor) -> Tensor:
    """Return a 64-bit hash [N] of each embedding, which identifies a photo under any file name."""
    factors = np.random.PCG64(0).random_raw(embeddings.shape[1]).view(np.int64) | 1
    bits = (part.half().view(torch.int16).numpy() for part in embeddings.split(CHUNK_ROWS))
    return torch.from_numpy(np.concatenate([part @ factors for part in bits]))

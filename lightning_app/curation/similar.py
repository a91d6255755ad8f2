"""Finding the images that show the same picture, or nearly: copies, bursts and overlapping crops.

The embeddings propose pairs, and the thumbnails decide. Embeddings alone cannot: a small copy is
often further from its original than two photos of one bird species are from each other.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor
from tqdm import tqdm

from lightning_app.curation.alignment import invert, refine, resize, search
from lightning_app.curation.comparison import Overlay
from lightning_app.curation.pictures import Pictures
from lightning_app.embedding.threads import chunk_threads, in_threads
from lightning_app.vectors.copies import first_identical, median_distance
from lightning_app.vectors.neighbours import distances_between, nearest_neighbours
from lightning_app.vectors.rows import UnitRows

_NEIGHBOURS = 10  # An image's "reach" is its distance to the last of them.
# Which neighbours have their thumbnails compared, by cosine distance:
_NEAR_DISTANCE = 0.02  # all that are this near,
_CHECKED_REACH = 0.8  # all that are within this share of the image's reach,
_MIN_CHECKS = 10_000  # and then the next nearest, up to this number,
_MAX_DISTANCE = 0.5  # but none that are further than this.
_MIN_CORRELATION = 0.8
_BURST_DISTANCE = 0.15  # as a share of the median. Nearer images are similar even if a part moved.
_MIN_COPY_AREA = 0.5  # the share of an image that a crop of it must show
_MIN_OVERLAP = 0.6  # the share of each image that the other must show, if neither is a crop
_THUMBNAIL_SLACK = 1.5  # Shrinking mixes clipped highlights with their surroundings.
_MAX_MISALIGNMENT = 0.02  # in the entries of a transform
_MAX_READ_WHOLE = 2000  # A smaller collection is read whole, since most of it would be anyway.
_BATCH_PAIRS = 256


class Match(NamedTuple):
    """How the thumbnails of two images agree, as seen from the first."""

    transform: Tensor  # [2, 3], from the first to the second
    is_same: bool  # No part that they share differs, and they share enough to be copies.
    covers: bool  # The first shows all that the second does.
    overlap: float  # the smaller of the shares of each that the other shows

    @property
    def is_moved(self) -> bool:
        return bool((self.transform - torch.eye(2, 3)).abs().max() > _MAX_MISALIGNMENT)

    @property
    def is_tilted(self) -> bool:
        """Whether it is rotated by other than right angles."""
        return bool(self.transform[0, :2].abs().min() > _MAX_MISALIGNMENT)


class SimilarImages:
    """The graph of very similar images among N, given their embeddings from each model.

    `links` has the rows that each row is directly similar to, and `groups` [N] the lowest row that
    it is linked to, directly or not.
    """

    def __init__(self, views: Sequence[UnitRows], pictures: Pictures) -> None:
        self._views, self._pictures = views, pictures
        self._matches: dict[tuple[bytes, bytes], Match | None] = {}
        self._sets = DisjointSet()
        self.links: dict[int, list[int]] = defaultdict(list)
        self.groups = np.arange(len(views[0]))
        if len(self.groups) < 2:
            return
        self._burst_distance = _BURST_DISTANCE * median_distance(views)
        firsts = first_identical(views)
        self._link(np.stack([firsts, self.groups], 1))
        rows = np.unique(firsts)
        # Many copies are each other's only neighbours. Then search again with one of each group.
        while len(rows) > 1:
            k = min(_NEIGHBOURS, len(rows) - 1)
            found, distances = nearest_neighbours([view.subset(rows) for view in views], k)
            neighbours, chosen = rows[found.numpy()], _worth_checking(distances.numpy())
            self._link(np.stack([rows[chosen.nonzero()[0]], neighbours[chosen]], 1))
            if not (self.groups[neighbours] == self.groups[rows, None]).all(1).any():
                break
            rows = np.unique(self.groups[rows])
        if len(self.groups) <= _MAX_READ_WHOLE:
            pictures.read(range(len(self.groups)))
        self._link(_turned_pairs(pictures))

    def match(self, first: int, second: int) -> Match | None:
        """Return how two images that were read agree, or None if they are unrelated."""
        if self._digests(first, second) not in self._matches:
            self._compare_batch([(first, second)])
        return self._matches[self._digests(first, second)]

    def distance(self, first: int, second: int) -> float:
        """Return the cosine distance between two images, averaged over the models."""
        rows, others = torch.tensor([first]), torch.tensor([[second]])
        return float(distances_between(self._views, rows, others))

    def _link(self, candidates: np.ndarray) -> None:
        """Link the similar ones of some pairs of rows [P, 2], and all identical files."""
        candidates = np.unique(np.sort(candidates[candidates[:, 0] != candidates[:, 1]]), axis=0)
        self._pictures.read(np.unique(candidates).tolist())
        digests = self._pictures.digests
        firsts = {digest: row for row, digest in sorted(digests.items(), reverse=True)}
        pairs = [(a, b) for a, b in candidates.tolist() if a in digests and b in digests]
        pairs += [(firsts[it], row) for row, it in sorted(digests.items()) if firsts[it] != row]
        self._compare(pairs)
        for first, second in pairs:
            if first not in self.links.get(second, ()) and self._are_similar(first, second):
                for row, other in (first, second), (second, first):
                    self.links[row].append(other)
                    self._sets.add(row)
                self._sets.merge(first, second)
        for rows in self._sets.subsets():
            self.groups[list(rows)] = min(rows)

    def _are_similar(self, first: int, second: int) -> bool:
        forward, backward = self.match(first, second), self.match(second, first)
        if forward is None or backward is None:
            return False
        is_near = forward.is_same or self.distance(first, second) < self._burst_distance
        return forward.covers or backward.covers or (is_near and forward.overlap > _MIN_OVERLAP)

    def _digests(self, first: int, second: int) -> tuple[bytes, bytes]:
        return self._pictures.digests[first], self._pictures.digests[second]

    def _compare(self, pairs: list[tuple[int, int]]) -> None:
        """Store the matches of those pairs of rows whose files were not compared yet."""
        distinct = {frozenset(self._digests(*pair)): pair for pair in pairs}.values()
        new = [pair for pair in distinct if self._digests(*pair) not in self._matches]
        batches = [new[start : start + _BATCH_PAIRS] for start in range(0, len(new), _BATCH_PAIRS)]
        threads = chunk_threads() if len(batches) > 1 else 1
        for start in tqdm(range(0, len(batches), threads), "Comparing", delay=5, leave=False):
            in_threads(self._compare_batch, batches[start : start + threads], threads)

    def _compare_batch(self, pairs: list[tuple[int, int]]) -> None:
        thumbnails = torch.from_numpy(self._pictures.thumbnails[np.array(pairs)]) / 255
        grey = thumbnails.mean(2, keepdim=True)
        transforms, correlations = search(*grey.unbind(1))
        are_related = correlations > _MIN_CORRELATION  # Most pairs fail here, which saves time.
        if are_related.any():
            fixed, moving = grey[are_related].unbind(1)
            transforms[are_related] = refine(fixed, moving, transforms[are_related], (32, 64), 4)
        # Flat thumbnails have no correlation, and may hide a difference or a copy.
        are_equal = (thumbnails[:, 0] == thumbnails[:, 1]).flatten(1).all(1)
        transforms[are_equal] = torch.eye(2, 3)
        for number, (first, second) in enumerate(pairs):
            forward = backward = None
            if are_related[number] or are_equal[number]:
                is_photo = self._pictures.graphics.isdisjoint((first, second))
                one, other = thumbnails[number]
                forward, backward = _matches(one, other, transforms[number], is_photo)
            self._matches[self._digests(first, second)] = forward
            self._matches[self._digests(second, first)] = backward


def _matches(first: Tensor, second: Tensor, transform: Tensor, is_photo: bool) -> list[Match]:
    """Compare two aligned thumbnails [3, S, S], and return the match as seen from each."""
    inverse = invert(transform)
    forward, backward = Overlay.of(first, second, transform), Overlay.of(second, first, inverse)
    overlap = min(forward.overlap, backward.overlap)
    is_same = overlap > _MIN_COPY_AREA and forward.is_same(is_photo, _THUMBNAIL_SLACK)
    matches = [Match(it, is_same, False, overlap) for it in (transform.clone(), inverse)]
    return [
        match._replace(covers=is_same and not other.shows_more(match.is_tilted))
        for match, other in zip(matches, (backward, forward), strict=True)
    ]


def _turned_pairs(pictures: Pictures) -> np.ndarray:
    """Pair each row that was read with the nearest by a rotation-invariant descriptor.

    The models may not recognise a small or plain photo that lies on its side.
    """
    if len(rows := np.array(sorted(pictures.digests))) < 2:
        return np.empty((0, 2), int)
    batches = np.array_split(rows, len(rows) // _BATCH_PAIRS + 1)
    thumbnails = (torch.from_numpy(pictures.thumbnails[batch]) / 255 for batch in batches)
    grids = torch.cat([resize(batch, (8, 8)) for batch in thumbnails])
    # Sum each image's eight rotations and mirror images. One quarter of the sum has all of it.
    grids = grids + grids.flip(2)
    grids = grids + grids.flip(3)
    summaries = (grids + grids.mT)[..., :4, :4].flatten(1)
    nearest, _ = nearest_neighbours([UnitRows(summaries - summaries.mean(1, True))], 1)
    return np.stack([rows, rows[nearest[:, 0].numpy()]], 1)


def _worth_checking(distances: np.ndarray) -> np.ndarray:
    """Mark the neighbours that may be copies, given their distances [N, k], nearest first."""
    shares = distances / distances[:, -1:].clip(_NEAR_DISTANCE, 2)
    rank = min(_MIN_CHECKS, shares.size) - 1
    limit = max(_CHECKED_REACH, np.partition(shares, rank, axis=None)[rank])
    return (shares <= limit) & (distances < _MAX_DISTANCE) | (distances < _NEAR_DISTANCE)

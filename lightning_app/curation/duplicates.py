"""Deciding which images are safe to delete, because a kept image holds all that they do."""

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import zip_longest
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from tqdm import tqdm

from lightning_app.curation.alignment import refine
from lightning_app.curation.comparison import Overlay
from lightning_app.curation.outliers import Outliers, find_outliers
from lightning_app.curation.pictures import Pictures
from lightning_app.curation.similar import SimilarImages
from lightning_app.data.images import UnreadableImageError
from lightning_app.data.images.contents import FileInfo, layers
from lightning_app.data.sources import Source
from lightning_app.vectors.rows import UnitRows

_DECODED_SIDE = 720  # Copies are confirmed with a shorter side of up to twice this.
_PREVIEW_SIZE = 256, 256  # This rejects most pairs more quickly.
_MAX_ALIGNED_SIDE = 256
_MAX_TONE_SHIFT = 3  # grey levels, by which saving a copy may change its mean
_SIZE_TOLERANCE = 1.03  # A copy's area and its number of pixels may be this much larger.


class DuplicateFinder:
    """Finds the copies among N images. The result is the same on every run.

    `views` are their embeddings from each model, on the CPU, and `keys` their keys in `source`.
    `info(row)` describes any row that has a `similar` image.
    """

    def __init__(self, views: Sequence[UnitRows], source: Source, keys: Sequence[str]) -> None:
        self._views, self._keys, self.pictures = views, keys, Pictures(source, keys)
        self.similar = SimilarImages(views, self.pictures)
        self.pictures.prefetch(self.similar.links)
        sample = self.pictures.sample
        self.info = cache(lambda row: FileInfo.of(sample(row)))
        self._decode = lru_cache(4)(lambda row, side: sample(row).decode(side))
        self._preview = lru_cache(512)(lambda row: _preview(self._decode(row, _DECODED_SIDE)))
        self._verdicts: dict[tuple[bytes, bytes], bool] = {}

    def find(
        self, among: Iterable[int] | None = None, penalties: np.ndarray | None = None
    ) -> dict[int, int]:
        """Return the row to keep for each duplicate's row. Each pair is confirmed by its pixels.

        Only the rows `among` count, if given. Of two equally good copies, the one with the lower of
        the `penalties` [N] is kept.
        """
        links = self.similar.links
        penalties = np.zeros(len(self._keys)) if penalties is None else penalties
        rows = links.keys() if among is None else links.keys() & among
        ranks = {row: self._rank(row, penalties[row]) for row in rows}
        copies: dict[int, list[int]] = {}  # by the row to keep
        dropped: set[int] = set()
        for kept in tqdm(sorted(rows, key=ranks.__getitem__), "Confirming", delay=5, leave=False):
            if kept in dropped:
                continue
            # The links of a copy lead to more candidates, but each is compared with `kept`.
            queue, seen, own = list(links[kept]), {kept, *links[kept]}, set()
            for row in queue:
                # An image that was kept before is replaced only if all its copies are too.
                group = [row, *copies.get(row, ())]
                if row not in dropped and all(self._replaces(kept, it) for it in group):
                    queue += [other for other in links[row] if other not in seen]
                    seen.update(links[row])
                    if row in rows:
                        own.update(group)
                        copies.pop(row, None)
            copies[kept] = sorted(own, key=ranks.__getitem__)
            dropped |= own
        return {row: kept for kept, own in copies.items() for row in own}

    def outliers(self) -> Outliers:
        """Find the outliers, with copies counted once."""
        return find_outliers(self._views, self.groups(), self.similar.groups, self.pictures.blanks)

    def groups(self) -> np.ndarray:
        """Return the row [N] to keep for each image, which is its own if it is no duplicate."""
        groups, duplicates = np.arange(len(self._keys)), self.find()
        groups[list(duplicates)] = list(duplicates.values())
        return groups

    def _rank(self, row: int, penalty: int) -> tuple[object, ...]:
        """Return a sort key that puts an original before its copies."""
        info, key, path = self.info(row), self._keys[row], self.pictures.path(row)
        is_edited = any(
            self._covers(other, row) and not self._covers(row, other)
            for other in self.similar.links[row]
        )
        pixels = info.width * info.height
        by_contents = is_edited, info.format != "RAW", -len(info.origin), -pixels
        # Pixels do not show which was mirrored or darkened, but `a.jpg` and `a_flip.jpg` do.
        is_augmented = any(
            len(self._keys[other]) < len(key) and self._is_augmented(other, row)
            for other in self.similar.links[row]
        )
        by_file = _link_depth(path), info.format != "HEIF"  # Phones export HEIF originals as JPEG.
        return *by_contents, *by_file, penalty, is_augmented, -info.file_size, len(key), key

    def _is_augmented(self, first: int, second: int) -> bool:
        """Return whether `second` may be `first` after mirroring, turning or darkening."""
        match, pixels = self.similar.match(first, second), self.pictures.thumbnails
        differs_in_tone = abs(pixels[first].mean() - pixels[second].mean()) > _MAX_TONE_SHIFT
        return bool(match and (match.is_moved or differs_in_tone)) and self._covers(first, second)

    def _covers(self, kept: int, copy: int) -> bool:
        """Return whether `kept` holds all that `copy` does, by their thumbnails and metadata."""
        match = self.similar.match(kept, copy)
        if match is None or not match.covers:
            return False
        first, second = self.info(kept), self.info(copy)
        if any(a and b and a != b for a, b in zip(first.exposure, second.exposure, strict=True)):
            return False
        if second.origin - first.origin or (second.format == "RAW" and first.format != "RAW"):
            return False
        # A mirrored arrow or a shifted mask is another picture.
        if match.is_moved and not self._are_photos(kept, copy):
            return False
        # A tilted copy may have grown to hold the whole picture. Its corners do not count.
        kept_share_of_copy = float(match.transform[:, :2].det().abs()) if match.is_tilted else 1
        copy_pixels = second.width * second.height * min(kept_share_of_copy, 1)
        is_larger = copy_pixels >= _SIZE_TOLERANCE * first.width * first.height
        return kept_share_of_copy < _SIZE_TOLERANCE and not is_larger

    def _are_photos(self, *rows: int) -> bool:
        return not any(row in self.pictures.graphics or self.info(row).has_layers for row in rows)

    def _replaces(self, kept: int, copy: int) -> bool:
        """Return whether nothing is lost if `copy` is deleted."""
        first, second = self.pictures.path(kept), self.pictures.path(copy)
        if first and second and not second.is_symlink() and first.resolve() == second.resolve():
            return False  # One file has two names, through a link to its folder.
        digests = self.pictures.digests[kept], self.pictures.digests[copy]
        if digests[0] == digests[1]:
            return True
        if digests not in self._verdicts:
            try:
                self._verdicts[digests] = self._covers(kept, copy) and self._confirm(kept, copy)
            except (UnreadableImageError, OSError, EOFError, ValueError):  # A frame is damaged.
                self._verdicts[digests] = False
        return self._verdicts[digests]

    def _confirm(self, kept: int, copy: int) -> bool:
        """Compare two images in detail, with all their frames and their transparency."""
        rows, match = (copy, kept), self.similar.match(copy, kept)
        assert match is not None
        transform, infos = match.transform, (self.info(copy), self.info(kept))
        is_photo = self._are_photos(*rows)
        # With no compression or resizing to explain it, any change in a graphic is meant.
        is_resized = infos[0].size != infos[1].size
        must_be_equal = not (is_photo or is_resized) and all(it.is_lossless for it in infos)

        def are_same(first: Image.Image | None, second: Image.Image | None) -> bool:
            if first is None or second is None:
                return False
            if must_be_equal:
                return first.tobytes() == second.tobytes()
            fixed, moving = _tensor(first), _tensor(second)
            side = max(min(*first.size, *second.size, _MAX_ALIGNED_SIDE), 16)
            greys = fixed.mean(0)[None, None], moving.mean(0)[None, None]
            overlay = Overlay.of(fixed, moving, refine(*greys, transform[None], (side,), 2)[0])
            return not overlay.shows_more(match.is_tilted) and overlay.is_same(is_photo)

        if max(infos[0].size) > 2 * _PREVIEW_SIZE[0] and not are_same(*map(self._preview, rows)):
            return False
        side = max(infos[0].size) if must_be_equal else _DECODED_SIDE  # Reducing could hide a dot.
        if any(info.has_layers for info in infos):
            frames = (layers(self.pictures.sample(row), side) for row in rows)
            return all(are_same(*pair) for pair in zip_longest(*frames))
        return are_same(*(self._decode(row, side) for row in rows))


def _preview(image: Image.Image) -> Image.Image:
    return ImageOps.contain(image, _PREVIEW_SIZE, Image.Resampling.BILINEAR)


def _tensor(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous() / 255


def _link_depth(path: Path | None) -> int:
    """Return the number of symbolic links that lead from `path` to a file."""
    return 1 + _link_depth(path.parent / path.readlink()) if path and path.is_symlink() else 0

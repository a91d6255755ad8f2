"""What the served report reads and changes in a run. There is no HTTP here."""

import io
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from lightning_app.curation.search import Query, Searcher
from lightning_app.data.images.identity import picture_id
from lightning_app.embedding.runtime import Runtime
from lightning_app.errors import InputError
from lightning_app.files import folder_lock
from lightning_app.jobs.stored_runs import embed_run
from lightning_app.outputs.correcting import is_page_of, rewrite
from lightning_app.outputs.locating import Images
from lightning_app.outputs.own_names import own_names
from lightning_app.outputs.report.html import followed_content, read_page, render_page
from lightning_app.outputs.run_folder import RunFolder
from lightning_app.results.decisions import RECORD, Decision, append_to_record, now, read_record
from lightning_app.results.merging import as_shown, for_whole_categories, unrecorded
from lightning_app.results.run import Run
from lightning_app.review.session import Review
from lightning_app.taxonomy.wordnet import normalise

_MAX_MATCHES = 48
_MAX_SUGGESTIONS = 9  # one for each digit key
_JPEG_QUALITY = 92


class ServedRun:
    """A run that is open in the browser. Its methods may be called from several threads.

    Args:
        path: A folder that `discover`, `tag` or `audit` wrote.
        images: Where the run's images are now, if they have moved.
    """

    def __init__(self, path: Path, images: Images = None) -> None:
        self._path, self._images, self._folder = path, images, RunFolder(path, images)
        command, page = self._folder.state.command, read_page(path)
        if not (page and is_page_of(page, self._folder.found)):
            raise InputError(f"{path} has no report of this version: run `{command}` again.")
        self._page, listed, found = page, set(page["keys"]), self._folder.found
        self._found_pictures = dict(zip(found.keys, found.pictures, strict=True))
        self._on_page = {it for key, it in self._found_pictures.items() if it and key in listed}
        self._key_of = {it: key for key, it in self._folder.located[1].items() if it}  # by picture
        self.update_files()  # An earlier server may have been killed.
        self._review = Review(path, images) if command == "discover" else None

    def page(self) -> tuple[str, str]:
        """Return the report's HTML with all decisions so far, and its content security policy."""
        with folder_lock(self._path):
            if self._review:
                self._review.decide([])  # This reads any that other commands have added.
            return render_page(self._results(), self._page, is_served=True)

    def jpeg(self, picture: str, at_least: int | None = None) -> bytes | None:
        """Return one of the run's pictures, or None if no file holds it now."""
        keys = [self._key_of[picture]] if picture in self._key_of else []
        for sample in self._folder.source.fetch(keys):
            if picture_id(sample.data) == picture:
                sample.decode(at_least).save(buffer := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY)
                return buffer.getvalue()
        return None

    def decide(self, decisions: Sequence[Decision]) -> dict[str, Any] | None:
        """Record the page's decisions. Return the categories that a review now gives its images."""
        command = self._folder.found.command
        if bad := [it for it in decisions if it.command != command or not _is_valid(it)]:
            raise InputError(f"A run of `{command}` cannot take this decision: {bad[0]!r:.200}")
        with folder_lock(self._path):
            if not self._review:
                record = self._path / RECORD
                append_to_record(record, unrecorded(decisions, read_record(record)))
                return None
            self._review.decide(self._completed(decisions, self._review))
            return followed_content(self._page["keys"], self._review.results)

    def question(self, is_check: bool, draw: int, skipped: Collection[str]) -> dict[str, Any]:
        """Return the next image of the review or the spot check, and the progress of both.

        Args:
            is_check: Whether to ask the spot check's question.
            draw: How many images to draw for a spot check first, or 0.
            skipped: The keys that the user does not want to answer.
        """
        if not (review := self._review):
            raise InputError("Only a run of `discover` has questions.")
        with folder_lock(self._path):
            for key in skipped:
                review.skip(key)
            drawn = review.spot_check(draw) if draw else review.unchecked
            left = [key for key in drawn if key not in skipped]
            asked = next(iter(left), None) if is_check else review.next()
            accuracy = review.accuracy()
            return {
                "key": asked,
                "picture": asked and self._found_pictures[asked],
                "suggestions": review.suggestions(asked, _MAX_SUGGESTIONS) if asked else [],
                "answers": len(review.answers),
                "unchecked": len(left),
                "checked": accuracy.answers if accuracy else 0,
                "accuracy": accuracy and str(accuracy),
            }

    def search(self, text: str) -> list[str]:
        """Return the pictures of the page that best match a sentence, best first."""
        searcher, pictures, embeddings = self._index
        with folder_lock(self._path):
            names = own_names(self._results())
        query = Query.of(text, searcher.embed_text, names)
        return [picture for picture, _ in query.best(embeddings, pictures, _MAX_MATCHES)]

    def update_files(self) -> None:
        """Rewrite the run's tables and report, if they lack any decision."""
        with folder_lock(self._path):
            folder = RunFolder(self._path, self._images)
            if folder.state.in_tables != len(folder.decisions()):
                rewrite(folder, [])

    @cached_property
    def _index(self) -> tuple[Searcher, list[str], Tensor]:
        """The run's model, the page's pictures, and their embeddings."""
        pictures = {key: it for it, key in self._key_of.items() if it in self._on_page}
        images = embed_run(self._folder, pictures)
        searcher = Searcher(self._folder.find_file(images.models["embeddings"]), Runtime.create())
        return searcher, [pictures[key] for key in images.keys], images.embeddings

    def _results(self) -> Run:
        if self._review:
            return self._review.results
        return RunFolder(self._path, self._images).decided()

    def _completed(self, decisions: Sequence[Decision], review: Review) -> list[Decision]:
        """Add what the page lacks: synsets, predicted names, and the images that it omits."""
        before, synsets = review.results, {it.name: it.synset for it in self._folder.found.labels}
        # A spot check scores an answer against the label from before it.
        drawn = {self._found_pictures[key]: key for key in review.unchecked}
        given = [it._replace(synset=synsets.get(it.name, "")) for it in decisions]
        for at, it in enumerate(given):
            if it.verdict == "answered" and it.picture in drawn:
                given[at] = it._replace(predicted=review.suggestions(drawn[it.picture])[0][0])
        if all(it.verdict == "answered" for it in given):
            return given
        record = read_record(self._path / RECORD)
        on_page = [Decision(0, "shown", ("",), picture, "") for picture in self._on_page]
        given += for_whole_categories(on_page + given, record, before)
        return given + as_shown(before, record + given)


def _is_valid(decision: Decision) -> bool:
    needs_name = decision.command != "audit" or decision.verdict == "relabelled"
    has_path = bool(decision.path) and (not needs_name or all(map(normalise, decision.path)))
    return has_path and bool(decision.picture) and 0 < decision.time < 2 * now()

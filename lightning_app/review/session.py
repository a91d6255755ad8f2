"""`Review`: the loop of questions and answers over a run's folder."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np

from lightning_app.errors import InputError, whole_number
from lightning_app.files import folder_lock, user_path
from lightning_app.jobs.stored_runs import embed_all, encoders_of, with_points
from lightning_app.outputs.correcting import rewrite
from lightning_app.outputs.locating import Images
from lightning_app.outputs.run_folder import RunFolder
from lightning_app.results.applying import decide_categories, holding_categories
from lightning_app.results.decisions import RECORD, Decision, append_to_record, now, read_record
from lightning_app.results.following import chances, usefulness
from lightning_app.results.merging import unrecorded
from lightning_app.results.run import Run
from lightning_app.review.spot_check import Accuracy, SpotCheck
from lightning_app.strings import Strings
from lightning_app.taxonomy.wordnet import normalise

if TYPE_CHECKING:
    from pandas import DataFrame

_CONTROL = re.compile(r"[\0-\x1f\x7f-\x9f\u2028\u2029]")  # with every kind of line break


class Review:
    """Label a discovery's images by answering questions. The other images follow the answers.

    Every answer is saved in the run's folder at once, and exports and later runs use it.

    Args:
        run: A folder that `discover` wrote.
        images: Where the run's images are now, if they have moved.

    Attributes:
        results: The run as it now stands.
    """

    results: Run

    def __init__(self, run: str | PathLike[str], images: Images | PathLike[str] = None) -> None:
        self._path = user_path(run).absolute()
        self._images = str(images) if isinstance(images, PathLike) else images
        if (command := RunFolder(self._path).state.command) != "discover":
            raise InputError(f"`{command}` wrote {run}: name a folder that `discover` wrote.")
        with folder_lock(self._path):
            folder = RunFolder(self._path, self._images)
            found = folder.found
            if found.points is None:
                found = with_points(found, embed_all(folder.source, encoders_of(folder)[0]))
            with folder.updating(found) as (_, results):  # It records any edits of the tables.
                self._found = replace(found, identity=results.identity)
            self._decisions = read_record(self._path / RECORD)
            self._record_size = self._size_of_record()
        assert found.points is not None
        self._points, self._is_readable = found.points, found.points.any(1)
        self._rows = {key: row for row, key in enumerate(found.keys)}
        self._check = SpotCheck.load(self._path, self._found.identity)
        self._skipped: set[int] = set()
        self._update()

    @property
    def images(self) -> "DataFrame":
        """Each image's `key`, `name` and `score`, as they now stand."""
        from pandas import DataFrame, Series

        run = self.results
        keys = Series(list(run.keys), dtype=object)  # Arrow's strings must be valid UTF-8.
        return DataFrame({"key": keys, "name": run.names(), "score": run.scores.data})

    @property
    def answers(self) -> list[str]:
        """The keys of the images that have an answer, the latest last."""
        answered = {row: it.time for row, it in self._holding.items() if it.verdict == "answered"}
        return [self._found.keys[row] for row in sorted(answered, key=answered.__getitem__)]

    @property
    def unchecked(self) -> list[str]:
        """The keys that `spot_check` drew and that have no answer yet, in the order to ask them."""
        row_of = {picture: row for row, picture in enumerate(self._found.pictures)}
        rows = [row_of[it] for it in self._check.drawn if it in row_of] if self._check else []
        return [self._found.keys[row] for row in rows if not self._is_example[row]]

    def next(self) -> str | None:
        """Return the key of the image whose answer would teach the most, or None at the end."""
        if not len(rows := np.setdiff1d(self._unlabelled(), list(self._skipped))):
            return None
        values = usefulness(self._points, self._prediction.fits, self._examples)
        # Answering only the hard images of a spot check would bias it, so they come last.
        values[[self._rows[key] for key in self.unchecked]] = -1
        return self._found.keys[rows[values[rows].argmax()]]

    def skip(self, key: str) -> None:
        """Keep `next` from asking about an image again, until the review is reopened."""
        self._skipped.add(self._row(key))

    def suggestions(self, key: str, count: int = 5) -> list[tuple[str, float]]:
        """Return an image's likeliest names with their probabilities, its present name first."""
        row, run = self._row(key), self.results
        names = {run.labels[run.assignments[row]].name: float(run.scores.data[row])}
        in_use = {label.name for label in run.labels}
        fits = self._prediction.fits[[row]]
        for column in np.argsort(-fits[0]):
            if len(names) < count and (name := self._labels[column].name) in in_use:
                names.setdefault(name, chances(fits, column[None]).item())
        return list(names.items())

    def label(self, key: str, name: str) -> None:
        """Answer that an image is a `name`, which may be new. It is saved at once."""
        row, run = self._row(key), self.results
        if not isinstance(name, str) or not normalise(name) or _CONTROL.search(name):
            raise InputError(f"A name must be one line of text, got {name!r:.80}.")
        predicted = ""
        if self._check and self._found.pictures[row] in self._check.drawn:
            # An answer that corrects an earlier one is scored against the label before both.
            predicted = run.labels[run.assignments[row]].name
            predicted = self._holding[row].predicted if self._is_example[row] else predicted
        path = (unicodedata.normalize("NFC", name.strip()),)
        self._decide(row, Decision(0, "answered", path, "", "", predicted=predicted))

    def undo(self, key: str | None = None) -> str | None:
        """Take back an image's answer, by default the latest. Return its key, or None if none."""
        answered = self.answers
        key = answered[-1] if key is None and answered else key
        if key is None or key not in answered:
            return None
        row = self._rows[key]
        # The record is append-only, so repeat the last decision that was not an answer.
        own = [it for it in self._decisions if it.picture == self._found.pictures[row]]
        earlier = [it for it in own if not it.subject and it.verdict != "answered"]
        found = self._found.labels[self._found.assignments[row]]
        undecided = Decision(0, "shown", (found.name,), "", "")
        restored = max(earlier, key=lambda it: it.time, default=undecided)
        self._decide(row, restored._replace(file="", file_time=0))
        return key

    def decide(self, decisions: Iterable[Decision]) -> None:
        """Save other decisions, such as the report's renames and moves, and relabel the images."""
        with folder_lock(self._path):
            if self._size_of_record() != self._record_size:  # Another process has added some.
                self._decisions = read_record(self._path / RECORD)
            new = unrecorded(decisions, self._decisions)
            append_to_record(self._path / RECORD, new)
            self._decisions += new
            self._record_size = self._size_of_record()
        self._update()

    def spot_check(self, n: int = 50, seed: int = 0) -> list[str]:
        """Draw `n` keys at random from the images without an answer, to answer with `label`.

        Answer them in order. If nothing else was decided since the last draw, this one adds to it
        and starts with its unanswered keys. Otherwise, the estimate starts again.
        """
        n, seed = whole_number("n", n, minimum=1), whole_number("seed", seed, minimum=0)
        check, run = self._check, self.results
        if not check or not self._is_current(check):
            labels = run.pictures, Strings(run.names()), float(self._is_example.mean())
            check = SpotCheck(self._found.identity, len(self._decisions), Strings(), *labels)
        self._check = check  # `unchecked` reads it.
        generator = np.random.default_rng([seed, check.start, len(check.drawn)])
        shuffled = dict.fromkeys(run.pictures[generator.permutation(self._unlabelled())])
        drawn = set(check.drawn)
        added = [it for it in shuffled if it not in drawn][: max(n - len(self.unchecked), 0)]
        self._check = check._replace(drawn=Strings([*check.drawn, *added]))
        self._check.save(self._path)
        return self.unchecked[:n]

    def accuracy(self) -> Accuracy | None:
        """Return the spot check's estimate and its 95% interval, or None if it has no answers."""
        return self._check.accuracy(self.results, self._decisions) if self._check else None

    def save(self) -> None:
        """Rewrite the run's tables and report. Exports and later runs do not need this."""
        with folder_lock(self._path):
            rewrite(RunFolder(self._path, self._images), [])

    def _decide(self, row: int, decision: Decision) -> None:
        """Save a decision about one image, as the latest of all."""
        time = max([now(), *(it.time + 1 for it in self._holding.values())])
        picture, key = self._found.pictures[row], self._found.keys[row]
        self.decide([decision._replace(time=time, picture=picture, key=key)])

    def _update(self) -> None:
        found = self._found
        self._holding = holding_categories(found.keys, found.pictures, self._decisions)
        decided = decide_categories(found, self._holding, self._decisions)
        self.results, self._labels, self._examples, prediction = decided
        assert prediction
        self._prediction, self._is_example = prediction, self._examples >= 0

    def _is_current(self, check: SpotCheck) -> bool:
        """Return whether only a spot check's own answers have changed the run since its draw."""
        drawn, since = set(check.drawn), self._decisions[check.start :]
        is_same_run = np.array_equal(check.pictures, self._found.pictures)
        return is_same_run and all(it.picture in drawn for it in since if it.time)

    def _unlabelled(self) -> np.ndarray:
        """Return the rows that a question may be about."""
        return np.flatnonzero(~self._is_example & self._is_readable)

    def _row(self, key: str) -> int:
        if key not in self._rows:
            raise InputError(f"The run has no image {key!r:.200}: use a key from `images`.")
        if not self._found.pictures[self._rows[key]]:
            raise InputError(f"{key} has moved or changed since the run: run `discover` again.")
        return self._rows[key]

    def _size_of_record(self) -> int:
        record = self._path / RECORD
        return record.stat().st_size if record.exists() else 0

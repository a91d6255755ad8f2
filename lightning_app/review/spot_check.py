"""The spot check: images drawn at random, whose answers estimate the accuracy of a run's labels."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from lightning_app.errors import InputError
from lightning_app.files import staged
from lightning_app.outputs.run_folder import RunFolder
from lightning_app.results.applying import apply_decisions
from lightning_app.results.decisions import ABOUT_ONE_IMAGE, Decision
from lightning_app.results.run import Run
from lightning_app.strings import Strings
from lightning_app.taxonomy.wordnet import normalise

FILE = ".imagetaxa-spot-check.npz"
FORMAT_VERSION = 1
_Z = 1.959964  # the standard normal distribution's 97.5% quantile
_MAX_CHANGED = 0.1  # If more of the labels have changed, the user is told to check again.


class Accuracy(NamedTuple):
    """The share of a run's labels that are right. It prints as `96% right (87 to 99)`.

    Attributes:
        estimate: The share of the drawn images whose label was right before they were answered.
        low: The lower end of the 95% interval.
        high: Its upper end.
        answers: The number of those answers.
        changed: The share of the labels that have changed since the draw.
    """

    estimate: float
    low: float
    high: float
    answers: int
    changed: float

    def __str__(self) -> str:
        text = f"{self.estimate:.0%} right ({100 * self.low:.0f} to {100 * self.high:.0f})"
        if self.changed > _MAX_CHANGED:
            text += f". {self.changed:.0%} of the labels have changed since: check again"
        return text


class SpotCheck(NamedTuple):
    """One random draw. Its answers are in the run's record.

    Attributes:
        identity: That of the run.
        start: The number of decisions that the run had at the draw.
        drawn: The pictures, in the order of the draw.
        pictures: All the run's pictures at that time.
        names: Their labels at that time.
        labelled: The share of them that the user had labelled, and that could not be drawn.
    """

    identity: str
    start: int
    drawn: Strings
    pictures: Strings
    names: Strings
    labelled: float

    def save(self, folder: Path) -> None:
        with staged(folder) as stage:
            np.savez(stage / FILE, version=FORMAT_VERSION, **self._asdict())

    @classmethod
    def load(cls, folder: Path, identity: str) -> Self | None:
        """Return the latest draw in a folder, unless it is from before `--fresh`."""
        if not (folder / FILE).exists():
            return None
        with np.load(folder / FILE) as file:
            if file["version"] > FORMAT_VERSION:
                raise InputError(f"{folder} is from a newer imagetaxa: upgrade to read it.")
            arrays = (file[name] for name in cls._fields)
            check = cls._make(Strings.from_bytes(it) if it.ndim else it.item() for it in arrays)
        return check if check.identity == identity else None

    def outcomes(self, decisions: list[Decision]) -> dict[str, bool]:
        """Return whether the label of each drawn and answered picture was right before that."""
        drawn, outcomes = set(self.drawn), {}
        for it in sorted(decisions[self.start :], key=lambda it: it.time):
            if it.predicted and it.picture in drawn:
                outcomes[it.picture] = normalise(it.predicted) == normalise(it.name)
            elif not it.subject and it.verdict not in ABOUT_ONE_IMAGE:  # The answer was undone.
                outcomes.pop(it.picture, None)
        return outcomes

    def accuracy(self, results: Run, decisions: list[Decision]) -> Accuracy | None:
        """Estimate the accuracy of `results`, or return None if no drawn image has an answer."""
        if not (outcomes := self.outcomes(decisions)):
            return None
        right, skipped = sum(outcomes.values()), _count_skipped(self.drawn, outcomes)
        # A user may skip the hard images, so the interval allows for any outcome of those.
        low = wilson_interval(right, len(outcomes) + skipped)[0]
        high = wilson_interval(right + skipped, len(outcomes) + skipped)[1]

        then = dict(zip(self.pictures, self.names, strict=True))
        now = zip(results.pictures, results.names(), strict=True)
        changed = float(np.mean([then.get(picture) != name for picture, name in now]))
        checked = float(np.mean([picture in then for picture in results.pictures]))
        # Images added since may all be wrong. The user's labels, and changed ones, may be right.
        low, high = checked * low, min(high + self.labelled * (1 - high) + changed, 1.0)
        return Accuracy(right / len(outcomes), low, high, len(outcomes), changed)


def accuracy_of(folder: RunFolder) -> Accuracy | None:
    """Return the estimate of a folder's latest spot check, if it has answers."""
    if not (check := SpotCheck.load(folder.path, folder.state.identity)):
        return None
    decisions = folder.decisions()
    return check.accuracy(apply_decisions(folder.found, decisions), decisions)


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of a proportion."""
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    variance = successes * (trials - successes) / trials
    radius = _Z * (variance + _Z**2 / 4) ** 0.5 / (trials + _Z**2)
    return max(centre - radius, 0.0), min(centre + radius, 1.0)


def _count_skipped(drawn: Iterable[str], outcomes: Mapping[str, bool]) -> int:
    """Count the unanswered draws before the last answered one. Stopping early skips none."""
    last = max(at for at, picture in enumerate(drawn) if picture in outcomes)
    return last + 1 - len(outcomes)

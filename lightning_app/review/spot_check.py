"""The spot check: images drawn at random, whose answers estimate the accuracy of a run's labels."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from lightning_app.errors import check_version
from lightning_app.files import staged
from lightning_app.outputs.run_folder import RunFolder
from lightning_app.results.decisions import ABOUT_ONE_IMAGE, Decision
from lightning_app.results.run import Run
from lightning_app.strings import Strings
from lightning_app.taxonomy.wordnet import normalise

FILE = ".imagetaxa-spot-check.npz"
FORMAT_VERSION = 1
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
            check_version(folder, file["version"], FORMAT_VERSION)
            arrays = (file[name] for name in cls._fields)
            check = cls._make(Strings.from_bytes(it) if it.ndim else it.item() for it in arrays)
        return check if check.identity == identity else None

    def outcomes(self, decisions: list[Decision]) -> dict[str, bool]:
        """Return whether the label of each drawn and answered picture was right before that."""
        drawn, outcomes = set(self.drawn), {}
        for it in sorted(decisions[self.start :], key=lambda it: it.time):
            if it.predicted and it.picture in drawn:
                outcomes[it.picture] = normalise(it.predicted) == normalise(it.name)
            elif it.command == "discover" and it.verdict not in ABOUT_ONE_IMAGE:
                # Undo records a verdict that is not the user's own label, and so cancels an answer.
                outcomes.pop(it.picture, None)
        return outcomes

    def accuracy(self, results: Run, decisions: list[Decision]) -> Accuracy | None:
        """Estimate the accuracy of `results`, or return None if no drawn image has an answer."""
        if not (outcomes := self.outcomes(decisions)):
            return None
        from scipy.stats import binomtest  # It takes half a second to import.

        # Draws before the last answered one were skipped. Stopping early skips none.
        asked = 1 + max(at for at, picture in enumerate(self.drawn) if picture in outcomes)
        right, skipped = sum(outcomes.values()), asked - len(outcomes)
        # A user may skip the hard images, so the interval allows for any outcome of those.
        low = float(binomtest(right, asked).proportion_ci(method="wilson").low)
        high = float(binomtest(right + skipped, asked).proportion_ci(method="wilson").high)

        at_draw = dict(zip(self.pictures, self.names, strict=True))
        current = zip(results.pictures, results.names(), strict=True)
        changed = float(np.mean([at_draw.get(picture) != name for picture, name in current]))
        # The images that were added since the draw may all be wrong.
        low *= float(np.mean([picture in at_draw for picture in results.pictures]))
        # The user's own labels, and the changed ones, may all be right.
        high = min(high + self.labelled * (1 - high) + changed, 1.0)
        return Accuracy(right / len(outcomes), low, high, len(outcomes), changed)


def accuracy_of(folder: RunFolder) -> Accuracy | None:
    """Return the estimate of a folder's latest spot check, if it has answers."""
    check = SpotCheck.load(folder.path, folder.state.identity)
    return check.accuracy(folder.decided(), folder.decisions()) if check else None

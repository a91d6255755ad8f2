"""Writing a run's labels, and the user's decisions about them, as keywords in sidecars."""

from collections.abc import Sequence
from pathlib import Path

from lightning_app.data.sources import Source, image_files
from lightning_app.errors import InputError
from lightning_app.outputs.locating import CHANGED, GONE
from lightning_app.outputs.xmp import sidecars
from lightning_app.outputs.xmp.decisions import KeywordDecision
from lightning_app.outputs.xmp.places import why_not_writable
from lightning_app.outputs.xmp.sidecars import ImageKeywords, Outcome
from lightning_app.results.decisions import Decision
from lightning_app.results.run import Run, Scored
from lightning_app.taxonomy.wordnet import normalise

_SIDECAR_VERDICTS = {  # by a run's verdict. Any other verdict adds its keyword.
    "absent": "rejected",
    "shown": "cleared",
    "cleared": "cleared",
    "withdrawn": "cleared",
}


def require_files(source: Source) -> dict[str, Path]:
    """Return the paths of a source's image files by key. Raise `InputError` if it has none."""
    if files := image_files(source):
        return files
    raise InputError(
        "Sidecars are written next to image files, so they cannot be made for shards, the demo or "
        "images in memory: give image files, or their folder."
    )


def check_sidecars(source: Source) -> None:
    """Raise `InputError` if no folder can take sidecars. Warn the user before a first write."""
    files = require_files(source).values()
    folders = sorted({path.parent for path in files})
    if (obstacle := why_not_writable(folders[0])) and all(map(why_not_writable, folders)):
        folder, cause = obstacle
        raise InputError(f"No sidecar can be written in {folder}: {cause}, or leave out --xmp.")
    sidecars.warn_of_first_write(files)


def write_keywords(run: Run, source: Source, dry_run: bool) -> list[Outcome]:
    """Create or update the sidecars of a run's images, and return an outcome for each."""
    files = require_files(source)
    images = (
        ImageKeywords(
            files[key],
            [label.path for label in labels],
            [_keyword_decision(it, labels) for it in run.decisions.get(key, ())],
        )
        for key, labels in run.by_key().items()
        if key in files
    )
    done = sidecars.write_sidecars("tag" if run.command == "tag" else "discover", images, dry_run)
    in_memory = (key for key in run.keys if key not in files)
    return done + [Outcome(Path(key), "failed", "it is not a file") for key in in_memory]


def write_saved_keywords(run: Run, source: Source, dry_run: bool) -> list[Outcome]:
    """Write a saved run's sidecars. Images that have gone or changed are reported as failed."""
    sidecars.warn_of_first_write(require_files(source).values())
    failed = [Outcome(Path(key), "failed", it) for key, it in run.skipped if it in (GONE, CHANGED)]
    return write_keywords(run, source, dry_run) + failed


def _keyword_decision(decision: Decision, labels: Sequence[Scored]) -> KeywordDecision:
    """Convert a run's decision about an image with these `labels` to a sidecar's decision."""
    verdict = _SIDECAR_VERDICTS.get(decision.verdict, "added")
    if decision.verdict == "named" and normalise(decision.name) != normalise(labels[0].name):
        verdict = "cleared"  # A review has split the image off its named category.
    keyword = sidecars.keyword_of(decision.subject or labels[0].path)  # a tag, or the category
    return KeywordDecision(keyword, verdict, decision.time / 1000, decision.command)

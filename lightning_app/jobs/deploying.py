"""The model of a finished run or of a tagger's checkpoint, in a form that can be exported."""

from typing import Any

import torch
from torch import Tensor

from lightning_app.embedding.features import Features
from lightning_app.embedding.regions import Regions
from lightning_app.embedding.runtime import Runtime
from lightning_app.errors import InputError
from lightning_app.jobs.discover import DiscoveryJob
from lightning_app.jobs.earlier_runs import is_reviewed, load_earlier, reviewed_classifier
from lightning_app.jobs.job import run_job
from lightning_app.jobs.settings import DiscoverySettings, TagSettings
from lightning_app.jobs.tag import TagJob, tagger_for
from lightning_app.outputs.exports.onnx_model import ImageScorer
from lightning_app.outputs.run_folder import RunFolder
from lightning_app.results.run import Run
from lightning_app.tagging.corrections import MAX_SAMPLE, Examples, ExampleScorer, corrections_of

_CPU = torch.device("cpu")


def scorer_of_run(folder: RunFolder) -> ImageScorer:
    """Return the model that scores new images as a discovery's `into`, or a tag run, would."""
    if folder.state.command == "audit":
        raise InputError("An audit has no model: export a run of `discover` or `tag`.")
    results = folder.decided()
    if folder.state.command == "discover":
        return _category_scorer(folder, {label.name for label in results.labels})
    stored = _settings_of(folder, "vision_language", "checkpoint", "tree")
    if checkpoint := folder.config.get("ckpt_path"):
        stored["checkpoint"] = folder.find_file(checkpoint)
    settings = TagSettings(**stored)
    return _with_own_tags(tag_scorer(settings), settings, folder, results)


def tag_scorer(settings: TagSettings) -> ImageScorer:
    """Return the tagger that some settings name."""
    tagger = tagger_for(settings, Runtime.create(_CPU, "float32"))
    encoder, tuned = tagger.encoders.image, tagger.trained and tagger.trained.backbone
    backbone = tuned or Regions(encoder.load())
    return ImageScorer(tagger.tree.names, [encoder], [backbone], tagger.score_views)


def _with_own_tags(
    scorer: ImageScorer, settings: TagSettings, folder: RunFolder, results: Run
) -> ImageScorer:
    """Add the tags that the user made in a run, learned from the images that they decided on."""
    own = {label.path for label in results.labels[len(scorer.names) :]}
    decisions = [it for held in results.decisions.values() for it in held if it.path in own]
    if not decisions:
        return scorer
    job = TagJob.create(settings)
    run_job(job, folder.source)
    tree, embeddings = job.tagger.tree, job.found.embeddings
    assert embeddings is not None
    rows = {picture: row for row, picture in enumerate(job.found.pictures)}
    corrections = corrections_of((it for it in decisions if it.picture in rows), tree)
    decided = embeddings[[rows[picture] for picture in corrections]]
    sample = embeddings[:: len(embeddings) // MAX_SAMPLE + 1]
    learned = ExampleScorer(Examples(decided, list(corrections.values()), sample), tree, tree, _CPU)
    return scorer._replace(
        names=learned.tree.names, score=lambda views: learned(views[:, 0], scorer.score(views))
    )


def _category_scorer(folder: RunFolder, own_names: set[str]) -> ImageScorer:
    classifier = load_earlier(str(folder.path))[0]
    assert classifier
    stored = _settings_of(folder, "vision_language", "self_supervised", "checkpoint")
    settings = DiscoverySettings(into=classifier, cache_regions=False, **stored)
    encoders = DiscoveryJob.create(settings).encoders()
    has_new_names = not own_names <= {label.name for label in classifier.categories}
    if has_new_names or is_reviewed(folder):
        classifier = reviewed_classifier(classifier, folder, encoders)
    # Categories that the user merged have one name, and its score is the highest of theirs.
    names = list(dict.fromkeys(label.name for label in classifier.categories))
    columns = torch.tensor([[names.index(label.name) for label in classifier.categories]])

    def score(*outputs: Features) -> Tensor:
        probabilities = classifier.probabilities(outputs[0].pooled, outputs[-1].pooled)
        return torch.zeros(1, len(names)).scatter_reduce(1, columns, probabilities, "amax")

    return ImageScorer(
        names, list(encoders.values()), [it.load() for it in encoders.values()], score
    )


def _settings_of(folder: RunFolder, *files: str) -> dict[str, Any]:
    """Return a run's `precision` and `sensitive`, and the settings `files`, as found from here."""
    stored = folder.settings
    found = {name: folder.find_file(stored[name]) for name in files if stored.get(name)}
    return found | {name: stored[name] for name in ("precision", "sensitive") if name in stored}

"""The model of a finished run or of a tagger's checkpoint, in a form that can be exported."""

import logging
from typing import Any

import torch
from torch import Tensor

from lightning_app.embedding.features import Features
from lightning_app.embedding.regions import Regions
from lightning_app.embedding.runtime import Runtime
from lightning_app.errors import InputError
from lightning_app.jobs.discover import DiscoveryJob
from lightning_app.jobs.earlier_runs import load_earlier
from lightning_app.jobs.reviewed import is_reviewed, reviewed_classifier
from lightning_app.jobs.settings import DiscoverySettings, TagSettings
from lightning_app.jobs.tag import tagger_for
from lightning_app.outputs.exports.onnx_model import ImageScorer
from lightning_app.outputs.run_folder import RunFolder
from lightning_app.results.applying import apply_decisions

log = logging.getLogger(__name__)


def scorer_of_run(folder: RunFolder) -> ImageScorer:
    """Return the model that scores new images as a discovery's `into`, or a tag run, would."""
    if folder.state.command == "audit":
        raise InputError("An audit has no model: export a run of `discover` or `tag`.")
    results = apply_decisions(folder.found, folder.decisions())
    names = [label.name for label in results.labels]
    if folder.state.command == "discover":
        return _category_scorer(folder, set(names))
    stored = folder.config["model"].get("init_args", {})
    settings = _files_in(folder, "vision_language", "checkpoint", "tree")
    if checkpoint := folder.config.get("ckpt_path"):
        settings["checkpoint"] = folder.find_file(checkpoint)
    scorer = tag_scorer(TagSettings(**settings, sensitive=stored.get("sensitive", False)))
    if missing := sorted(set(names) - set(scorer.names)):
        log.warning(
            f"The model lacks {len(missing):,} of the run's tags, such as {missing[0]}: learn them "
            "with `fit --config corrections.yaml`, and export that checkpoint."
        )
    return scorer


def tag_scorer(settings: TagSettings) -> ImageScorer:
    """Return the tagger that some settings name."""
    tagger = tagger_for(settings, Runtime.create(torch.device("cpu"), "float32"))
    encoder, tuned = tagger.encoders.image, tagger.trained and tagger.trained.backbone
    backbone = tuned or Regions(encoder.load())
    return ImageScorer(tagger.tree.names, [encoder], [backbone], tagger.score_views)


def _category_scorer(folder: RunFolder, own_names: set[str]) -> ImageScorer:
    models = _files_in(folder, "vision_language", "self_supervised", "checkpoint")
    precision = folder.config["model"].get("init_args", {}).get("precision", "auto")
    classifier = load_earlier(str(folder.path))[0]
    assert classifier
    settings = DiscoverySettings(into=classifier, cache_regions=False, **models)
    encoders = DiscoveryJob(settings, Runtime.create(precision=precision)).encoders()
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


def _files_in(folder: RunFolder, *settings: str) -> dict[str, Any]:
    """Return a run's values of some settings that name files, as they are found from here."""
    stored = folder.config["model"].get("init_args", {})
    return {name: folder.find_file(stored[name]) for name in settings if stored.get(name)}

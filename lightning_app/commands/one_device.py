"""`discover` and `tag` on a single device, without Lightning, which takes seconds to import.

They run the same pipelines as the LightningModules, and write the same files.
"""

import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from lightning_app.commands.config_file import complete_config, nested, write_config
from lightning_app.data import demo
from lightning_app.data.batches import RankShare, workers_for
from lightning_app.data.sources import open_collection
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import embed
from lightning_app.hardware import limit_threads, loading_workers
from lightning_app.outputs.fit_folder import CONFIG


def is_available() -> bool:
    """Return whether this machine has at most one GPU. Lightning would use them all."""
    return torch.cuda.device_count() <= 1


@torch.no_grad()
def run(command: str, values: Mapping[str, Any], out: Path) -> None:
    """Run `discover` or `tag`, with the `values` of its options by dotted config key."""
    limit_threads()
    images, model = values.get("data.images"), nested(values).get("model", {}).get("init_args", {})
    if command == "discover":
        _discover(images, out, **model)
    else:
        _tag(images, out, values.get("ckpt_path"), **model)
    write_config(out / CONFIG, complete_config(command, values))


def _discover(images: list[str] | None, out: Path, **model: Any) -> None:
    from lightning_app.discovery.collection import EmbeddedImages
    from lightning_app.discovery.options import Options
    from lightning_app.discovery.pipeline import Discoverer, DiscoverySettings
    from lightning_app.discovery.sampling import Reservoir
    from lightning_app.discovery.shares import discover_on_ranks
    from lightning_app.outputs.category_shares import save_results

    options = Options(**{name: model.pop(name) for name in {"k", "granularity"} & model.keys()})
    settings, runtime = DiscoverySettings(options=options, **model), Runtime.create()
    share = _share(images, runtime)
    discoverer = Discoverer(settings, runtime, len(share.source))
    batches = embed(share, discoverer.encoders())
    out.mkdir(parents=True, exist_ok=True)  # A bad path fails before the images are embedded.
    reservoir = Reservoir(discoverer.sampler)
    for batch in batches.with_progress("Embedding"):
        reservoir.add(EmbeddedImages.from_batch(batch))
    again = partial(map, EmbeddedImages.from_batch, batches.with_progress("Assigning"))
    results = discover_on_ranks(discoverer, reservoir, again, share.source)
    save_results(out, *results, share.source, demo.notice_for(images), {})


def _tag(
    images: list[str] | None,
    out: Path,
    checkpoint: str | None,
    tree: str | None = None,
    threshold: float = 0.5,
    sensitive: bool = False,
    **models: Any,
) -> None:
    from lightning_app.outputs.tags import save_tagging
    from lightning_app.tagging.checkpoint import Architecture
    from lightning_app.tagging.pipeline import Tagged, check_threshold, load_tagger
    from lightning_app.taxonomy.tree_files import read_tree

    check_threshold(threshold)
    runtime, own_tree = Runtime.create(), read_tree(tree) if tree else None
    share = _share(images, runtime)
    out.mkdir(parents=True, exist_ok=True)
    model = Path(checkpoint) if checkpoint else Architecture(**models)
    tagger = load_tagger(model, runtime, own_tree, sensitive)
    batches = embed(share, {"views": tagger.encoders.image}).with_progress("Tagging")
    tagged = Tagged.concatenate([tagger.tag(batch, threshold) for batch in batches])
    save_tagging(out, tagged, share.source, demo.notice_for(images))


def _share(images: list[str] | None, runtime: Runtime) -> RankShare:
    if notice := demo.notice_for(images):
        print(notice, file=sys.stderr)
    source, size = open_collection(images), runtime.batch_size
    workers = workers_for(len(source), size, loading_workers(runtime.device))
    return RankShare(source, size, workers=workers)

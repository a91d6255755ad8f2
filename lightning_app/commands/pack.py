"""`imagetaxa pack`: convert a folder of images to WebDataset shards."""

import argparse
from collections.abc import Iterator
from dataclasses import replace

from lightning_app.commands.arguments import Commands, add_keep_metadata, positive
from lightning_app.errors import InputError
from lightning_app.files import user_path
from lightning_app.outputs.results_folder import staged_results

_SPLIT_FILE = "gcd-labels.csv"


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "pack",
        help="pack a folder of images into WebDataset shards",
        description="Pack images into WebDataset shards. The name of an image's "
        "sub-folder becomes its label. A public data set keeps its labels, tags and captions.",
    )
    parser.add_argument("images", nargs="+", metavar="IMAGES", help="images, or shards to repack")
    parser.add_argument(
        "--out", type=user_path, required=True, metavar="DIR", help="the output folder"
    )
    parser.add_argument(
        "--shard-size",
        type=positive,
        default=1000,
        metavar="N",
        help="images per shard (default: 1000)",
    )
    add_keep_metadata(parser)
    parser.set_defaults(run=_pack)


def _pack(options: argparse.Namespace) -> None:
    from tqdm import tqdm

    from lightning_app.data.images import Sample, UnreadableImageError, no_readable_images_error
    from lightning_app.data.images.stripping import without_metadata
    from lightning_app.data.layouts import published_labels
    from lightning_app.data.shards import packed_key, write_shards
    from lightning_app.data.sources import open_source
    from lightning_app.outputs.tables import write_skipped
    from lightning_app.sheets import write_csv

    if any(options.out.glob("*.tar")):
        raise InputError(f"{options.out} already holds shards: name a new folder with --out.")
    source = open_source(options.images)
    skipped: list[tuple[str, str]] = []
    published, labels = published_labels(source), []

    def readable() -> Iterator[Sample]:
        # Shuffle, so that each shard mixes the classes even if the folder is sorted by class.
        for seen, sample in enumerate(tqdm(source.read(seed=0), "Packing", len(source), delay=1)):
            try:
                sample.decode(at_least=1)
                data = sample.data if options.keep_metadata else without_metadata(sample)
            except UnreadableImageError as error:
                skipped.append((sample.key, str(error)))
            else:
                if name := published.get(sample.key):
                    labels.append((packed_key(seen - len(skipped), options.shard_size), name))
                yield replace(sample, data=data)

    with staged_results(options.out) as stage:
        packed = write_shards(readable(), stage, options.shard_size)
        if not packed:
            raise no_readable_images_error(skipped)
        write_skipped(stage, skipped)
        if labels:
            write_csv(stage / _SPLIT_FILE, ["key", "name"], labels)
    print(f"Packed {packed:,} images into {options.out}, and skipped {len(skipped):,}.")
    if labels:
        print(f"For GCD's published split, use: --model.labels {options.out / _SPLIT_FILE}")

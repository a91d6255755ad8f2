"""The settings of each job. Importing them loads no library, so that `--help` is fast.

A field is a flag, a config key, a keyword argument of the Python API and a line of config.yaml.
Its help is its entry in the docstring. A list, or a group of settings such as `paper`, has only the
flag `--model.NAME`.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import Field, dataclass, field, fields, is_dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from lightning_app.discovery.options import Aspect, Granularity, PaperOptions
from lightning_app.embedding.defaults import (
    DEFAULT_SELF_SUPERVISED,
    DEFAULT_VISION_LANGUAGE,
    Precision,
)
from lightning_app.errors import InputError, whole_number

if TYPE_CHECKING:  # The Python API may give an object in place of a file's name.
    from lightning_app.discovery.catalogue import Classifier
    from lightning_app.discovery.method import Method
    from lightning_app.taxonomy.tree import Tree

    NamesFile = str | Sequence[str]
    LabelsFile = str | Mapping[str, str]
    TreeFile = str | Tree
    RunPath = str | Classifier
    MethodName = str | Method
else:
    NamesFile = LabelsFile = TreeFile = RunPath = MethodName = str

DEFAULT_VERIFIER = "HuggingFaceTB/SmolVLM-500M-Instruct"
COUNT = {"minimum": 1}  # the metadata of a field that counts something


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What every job has.

    Args:
        vision_language: A CLIP- or SigLIP-family model, by hub name or folder.
        precision: The encoders' number type. `auto` is the fastest that suits the hardware.
        cache_regions: Also cache each new image's regions, at 77 kB an image, so that tagging
            need not encode it again. By default, on, but for `discover` and `audit` only up to
            100,000 images.
    """

    vision_language: str = DEFAULT_VISION_LANGUAGE
    precision: Precision = "auto"
    cache_regions: bool | None = None

    def __post_init__(self) -> None:
        for setting in fields(self):
            object.__setattr__(self, setting.name, _checked(setting, getattr(self, setting.name)))


@dataclass(frozen=True, kw_only=True)
class RecordSettings(Settings):
    """The settings of a job whose folder keeps decisions. The Python API has no folder.

    Args:
        fresh: Start again: set your decisions in the output folder aside, without deleting them.
    """

    fresh: bool = False


@dataclass(frozen=True, kw_only=True)
class SidecarSettings(RecordSettings):
    """The settings of a job that can write sidecars. The Python API has `to_xmp` instead.

    Args:
        xmp: Also write keywords for photo managers, in an .xmp file beside each image.
        dry_run: With `xmp`, list the changes to the sidecars, and write no file at all.
    """

    xmp: bool = False
    dry_run: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dry_run and not self.xmp:
            raise InputError("--dry-run applies only to sidecars: add --xmp, or leave it out.")


@dataclass(frozen=True, kw_only=True)
class DiscoverySettings(SidecarSettings):
    """Sort images into categories, and name them.

    Args:
        k: The number of categories, labelled ones included. By default, it is estimated.
        granularity: Without `k`, find fewer and broader, or more and narrower categories.
        by: What to group and name the images by. `kind` is the kind of picture, such as a chart.
        vocabulary: The names to choose from, one `name` or `name: definition` on each line of a
            file. A short list also says what to group by. By default, our own.
        labels: Names for some of the images, as a CSV file of key,name.
        into: An earlier run. Sort the images into its categories, and find no new ones.
        method: `default` is the most accurate. `paper` is the published method, and `zero-shot`
            its baseline. `upper-bound` is zero-shot with the true names as the vocabulary.
            Or the class path of your own `Method`.
        fast: Name the categories from a few typical images: faster, but less accurate.
        sensitive: Allow slurs, and names that guess about a person, such as kinship or religion.
        self_supervised: The transformers or timm backbone to cluster with, by hub name or folder.
        checkpoint: A backbone fine-tuned by gcd.yaml, to use in place of `self_supervised`.
        seed: The seed for the clustering and the GCD split.
        sample_size: Find the categories in this many images and the labelled ones, then assign the
            others to them. By default, 200,000 for the default method and all for any other.
        gcd_split: Without `labels`, use the true labels of half the images in half the classes.
            A public data set's subset has its published split.
        paper: The steps of `method: paper`.
    """

    k: int | None = field(default=None, metadata=COUNT)
    granularity: Granularity = "normal"
    by: Aspect = "subject"
    vocabulary: NamesFile | None = None
    labels: LabelsFile | None = None
    into: RunPath | None = None
    method: MethodName = "default"
    fast: bool = False
    sensitive: bool = False
    self_supervised: str = DEFAULT_SELF_SUPERVISED
    checkpoint: str | None = None
    seed: int = 0
    sample_size: int | None = field(default=None, metadata=COUNT)
    gcd_split: bool = False
    paper: PaperOptions = PaperOptions()  # noqa: RUF009 (frozen)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.by != "subject" and (self.vocabulary or self.into):
            raise InputError("`by` has its own names: leave out `vocabulary` and `into`, or `by`.")
        if self.into and (self.k or self.labels or self.vocabulary or self.gcd_split):
            raise InputError(
                "`into` reuses an earlier run's categories: leave out k, labels and vocabulary."
            )


@dataclass(frozen=True, kw_only=True)
class AuditSettings(RecordSettings):
    """Find duplicates, labels that are probably wrong, and outliers. No image is changed.

    Args:
        labels: The labels to check, as a CSV file of key,name. By default, the class folders, or
            the shards' labels.
        self_supervised: A transformers or timm backbone, by hub name or folder.
    """

    labels: LabelsFile | None = None
    self_supervised: str = DEFAULT_SELF_SUPERVISED


@dataclass(frozen=True, kw_only=True)
class TreeSettings(Settings):
    """The settings of a job that runs a tagger.

    Args:
        tree: A file with a tree or a list of tags. By default, the checkpoint's tree, or else a
            tree of everyday things.
        threshold: The minimum score, from 0 to 1, for an image to get a tag. 0 lists every tag.
        sensitive: Allow the default tree's guesses about people, such as kinship or religion.
        checkpoint: A tagger that `fit` trained, or `last` for the latest. It names its own models.
    """

    tree: TreeFile | None = None
    threshold: float = 0.5
    sensitive: bool = False
    checkpoint: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_threshold(self.threshold)


@dataclass(frozen=True, kw_only=True)
class TagSettings(TreeSettings, SidecarSettings):
    """Tag every image with the tags of a tree."""


@dataclass(frozen=True, kw_only=True)
class AnnotationSettings(TreeSettings):
    """Find each image's likely tags, verify them with a second model, and write training shards.

    A stopped run resumes when the command is run again.

    Args:
        discovered: A folder that `discover` wrote for these images, to take candidates from.
        verify: Ask a vision-language model about every candidate. Without, it is much faster.
        verifier: The model to ask: a hub name, a folder, or its name at the endpoint. By default,
            SmolVLM-500M-Instruct, on this machine.
        endpoint: Send the images to the verifier at this OpenAI-compatible URL, with the key in
            OPENAI_API_KEY.
        concurrency: The number of simultaneous requests to the endpoint, from each rank.
        shard_size: The number of images in a shard.
        keep_metadata: Keep the images' private metadata, such as GPS positions, in the shards.
    """

    discovered: str | None = None
    verify: bool = True
    verifier: str | None = None
    endpoint: str | None = None
    concurrency: int = field(default=8, metadata=COUNT)
    shard_size: int = field(default=1000, metadata=COUNT)
    keep_metadata: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.endpoint is not None and self.verifier is None:
            raise InputError("--endpoint needs the name of a model to ask: add --verifier NAME.")
        if self.verifier is not None and not self.verify:
            raise InputError("--no-verify and --verifier conflict: leave out one of them.")


def help_texts(settings: type[Settings]) -> dict[str, str]:
    """Return each setting's help by name, with the class's own before those that it inherits."""
    from docstring_parser.google import parse

    docstrings = (parse(base.__doc__ or "") for base in settings.__mro__[:-1])
    entries = (entry for docstring in docstrings for entry in docstring.params)
    return {entry.arg_name: " ".join((entry.description or "").split()) for entry in entries}


def check_threshold(threshold: object) -> None:
    """Raise `InputError` unless `threshold` is a number from 0 to 1."""
    if not (isinstance(threshold, Real) and 0 <= float(threshold) <= 1):
        raise InputError(f"`threshold` must be a number from 0 to 1, got {threshold!r}.")


def value_type(setting: Field[Any]) -> Any:
    """Return a setting's type, without any `| None`."""
    return get_args(setting.type)[0] if type(None) in get_args(setting.type) else setting.type


def _checked(setting: Field[Any], value: Any) -> Any:
    """Return a setting's value in its plain type, or raise `InputError` if it cannot be one."""
    name, kind = setting.name, value_type(setting)
    if value is None:
        return None if type(None) in get_args(setting.type) else setting.default
    if get_origin(kind) is Literal and value not in get_args(kind):
        raise InputError(f"There is no {name} {value!r}: choose from {', '.join(get_args(kind))}.")
    if kind is int:
        return whole_number(name, value, **setting.metadata)
    if kind is bool:
        if value not in (True, False):  # The text "no" would count as true.
            raise InputError(f"`{name}` must be True or False, got {value!r}.")
        return bool(value)
    if isinstance(kind, type) and is_dataclass(kind):
        if not isinstance(value, kind | Mapping):
            raise InputError(f"`{name}` must be a dict of settings, got {value!r}.")
        group = kind(**value) if isinstance(value, Mapping) else value
        return kind(**{it.name: _checked(it, getattr(group, it.name)) for it in fields(kind)})
    # It stays a string, since it may be a URL or a model's hub name.
    return os.path.expanduser(value) if isinstance(value, str | os.PathLike) else value  # noqa: PTH111

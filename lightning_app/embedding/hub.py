"""Finding a pretrained model's files, and knowing a model by its content without loading it."""

import errno
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from safetensors import SafetensorError

from lightning_app.errors import InputError
from lightning_app.files import cache_folder, fingerprint, write_whole

DEFAULT_VISION_LANGUAGE = "google/siglip2-base-patch16-224"
DEFAULT_SELF_SUPERVISED = "facebook/dinov2-small"
# The shipped text indexes and the tuned constants match only these weights.
_REVISIONS = {
    DEFAULT_VISION_LANGUAGE: "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    DEFAULT_SELF_SUPERVISED: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
}
_SETTINGS = ["*.json", "*.model", "*.txt"]
_WEIGHTS = ["model*.safetensors", "pytorch_model*.bin"]


@dataclass(frozen=True)
class Pretrained:
    """A folder in the layout of transformers or timm."""

    name: str
    folder: Path

    @cached_property
    def config(self) -> dict[str, Any]:
        return json.loads((self.folder / "config.json").read_bytes())

    @property
    def is_timm(self) -> bool:
        return "pretrained_cfg" in self.config

    @cached_property
    def weights_digest(self) -> str:
        """The same for the same weights, wherever they lie."""
        return fingerprint(*map(file_digest, _weight_files(self.folder)))

    @cached_property
    def digest(self) -> str:
        """Covers the weights, the architecture, the preprocessing and the tokenizer."""
        settings = sorted(path for pattern in _SETTINGS for path in self.folder.glob(pattern))
        return fingerprint(self.weights_digest, *map(file_digest, settings))


@cache
def find_model(name: str) -> Pretrained:
    """A local folder, or a model of the Hugging Face hub, which is downloaded once."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _download(name)
    if not (folder / "config.json").is_file() or not _weight_files(folder):
        raise InputError(
            f"The model {name} lacks config.json or its weights: name a folder that "
            "transformers or timm saved."
        )
    return Pretrained(name, folder)


def file_digest(path: Path) -> str:
    """A file's SHA-256, remembered while its size and time stay, since weights are gigabytes."""
    stat = path.stat()
    memo = cache_folder() / "digests" / fingerprint(path.resolve(), stat.st_size, stat.st_mtime_ns)
    if not memo.exists():
        with path.open("rb") as file:
            write_whole(memo, hashlib.file_digest(file, "sha256").hexdigest())
    return memo.read_text()


def _weight_files(folder: Path) -> list[Path]:
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in _WEIGHTS)), [])


def _has_settings(folder: Path) -> bool:
    """Another program may have downloaded the weights without what prepares their input."""
    config = folder / "config.json"
    text = config.read_text(encoding="utf-8") if config.exists() else ""
    for_images = '"pretrained_cfg"' in text or any(folder.glob("*processor_config.json"))
    return for_images and ('"text_config"' not in text or any(folder.glob("tokenizer*")))


def _download(name: str) -> Path:
    """A model that is already on disk is used as it is, so results do not shift with the hub."""
    failure: Exception = FileNotFoundError(errno.ENOENT, "it has no weights for PyTorch")
    for offline, weights in product([True, False], _WEIGHTS):
        try:
            folder = Path(
                snapshot_download(
                    name,
                    revision=_REVISIONS.get(name),
                    allow_patterns=[*_SETTINGS, weights],
                    local_files_only=offline,
                )
            )
        except Exception as error:  # The hub's HTTP client, and so its errors, vary by version.
            if not offline:
                failure = error
                break
        else:
            if _weight_files(folder) and (not offline or _has_settings(folder)):
                return folder
    cause = getattr(failure, "strerror", None) or type(failure).__name__
    raise InputError(
        f"Cannot get the model {name} ({cause}): check its name, the network and the free disk "
        "space, or name a local folder that holds it."
    ) from failure


@contextmanager
def loading(pretrained: Pretrained) -> Iterator[None]:
    """Turns what a library says of a damaged model into one line."""
    try:
        yield
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot load the model {pretrained.name} ({cause}): "
            "download it again, or name another."
        ) from error

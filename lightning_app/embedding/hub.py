"""Finding or downloading a pretrained model, and hashing its files without loading it."""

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
from lightning_app.files import cache_folder, fingerprint, write_atomic

DEFAULT_VISION_LANGUAGE = "google/siglip2-base-patch16-224"
DEFAULT_SELF_SUPERVISED = "facebook/dinov2-small"
# The shipped text indexes and the tuned constants match only these weights.
_REVISIONS = {
    DEFAULT_VISION_LANGUAGE: "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    DEFAULT_SELF_SUPERVISED: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
}
_SETTINGS_PATTERNS = ["*.json", "*.model", "*.txt"]
_WEIGHTS_PATTERNS = ["model*.safetensors", "pytorch_model*.bin"]


@dataclass(frozen=True)
class Pretrained:
    """A pretrained model's name, and its folder in the layout of transformers or timm."""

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
        """A hash of the weight files, which does not depend on their location."""
        return fingerprint(*map(file_digest, _weight_files(self.folder)))

    @cached_property
    def digest(self) -> str:
        """A hash of the weights, the architecture, the preprocessing and the tokenizer."""
        settings = sorted(
            path for pattern in _SETTINGS_PATTERNS for path in self.folder.glob(pattern)
        )
        return fingerprint(self.weights_digest, *map(file_digest, settings))


@cache
def find_model(name: str) -> Pretrained:
    """Locate a model by its local folder or its Hugging Face name, downloading it if needed."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _download(name)
    if not (folder / "config.json").is_file() or not _weight_files(folder):
        raise InputError(
            f"The model {name} lacks config.json or its weights: give a folder that "
            "transformers or timm saved."
        )
    return Pretrained(name, folder)


def file_digest(path: Path) -> str:
    """Return a file's SHA-256. Weights are large, so it is cached by path, size and mtime."""
    stat = path.stat()
    memo = cache_folder() / "digests" / fingerprint(path.resolve(), stat.st_size, stat.st_mtime_ns)
    if not memo.exists():
        with path.open("rb") as file:
            write_atomic(memo, hashlib.file_digest(file, "sha256").hexdigest())
    return memo.read_text()


def _weight_files(folder: Path) -> list[Path]:
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in _WEIGHTS_PATTERNS)), [])


def _has_preprocessing(folder: Path) -> bool:
    """Return whether the folder has the image processor and any tokenizer that the model needs.

    Another program may have downloaded only the weights.
    """
    config = folder / "config.json"
    text = config.read_text(encoding="utf-8") if config.exists() else ""
    for_images = '"pretrained_cfg"' in text or any(folder.glob("*processor_config.json"))
    return for_images and ('"text_config"' not in text or any(folder.glob("tokenizer*")))


def _download(name: str) -> Path:
    """Return a hub model's local folder, downloading only if there is no complete copy.

    An existing copy is never updated, so results do not change when the hub does.
    """
    failure: Exception = FileNotFoundError(errno.ENOENT, "it has no weights for PyTorch")
    for offline, weights in product([True, False], _WEIGHTS_PATTERNS):
        try:
            folder = Path(
                snapshot_download(
                    name,
                    revision=_REVISIONS.get(name),
                    allow_patterns=[*_SETTINGS_PATTERNS, weights],
                    local_files_only=offline,
                )
            )
        except Exception as error:  # The hub's HTTP client, and so its errors, vary by version.
            if not offline:
                failure = error
                break
        else:
            if _weight_files(folder) and (not offline or _has_preprocessing(folder)):
                return folder
    cause = getattr(failure, "strerror", None) or type(failure).__name__
    raise InputError(
        f"Cannot get the model {name} ({cause}): check its name, the network and the free disk "
        "space, or give a local folder that holds it."
    ) from failure


@contextmanager
def loading(pretrained: Pretrained) -> Iterator[None]:
    """Convert a library's errors while loading a model into a one-line `InputError`."""
    try:
        yield
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot load the model {pretrained.name} ({cause}): "
            "download it again, or use another model."
        ) from error

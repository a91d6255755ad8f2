"""Finding or downloading a pretrained model, and hashing its files without loading it."""

import errno
import hashlib
import json
import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.errors import GatedRepoError
from safetensors import SafetensorError

from lightning_app.embedding.defaults import DEFAULT_SELF_SUPERVISED, DEFAULT_VISION_LANGUAGE
from lightning_app.errors import InputError
from lightning_app.files import cache_folder, fingerprint, user_path, write_atomic

# The shipped text indexes and the tuned constants match only these weights.
_REVISIONS = {
    DEFAULT_VISION_LANGUAGE: "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    DEFAULT_SELF_SUPERVISED: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
}
_SETTINGS_PATTERNS = ["*.json", "*.model", "*.txt"]
_WEIGHTS_PATTERNS = ["model*.safetensors", "pytorch_model*.bin"]
_OPEN_CLIP_WEIGHTS_PATTERNS = ["open_clip_*model.safetensors", "open_clip_*model.bin"]
_LOADING_ERRORS = (
    OSError,
    ValueError,
    TypeError,
    KeyError,
    RuntimeError,
    EOFError,
    SafetensorError,
    pickle.UnpicklingError,
)
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


@dataclass(frozen=True)
class Pretrained:
    """A pretrained model's name, and its folder as transformers, timm or open_clip saved it."""

    name: str
    folder: Path

    @cached_property
    def config(self) -> dict[str, Any]:
        with loading(self):
            return json.loads(self.config_file.read_bytes())

    @property
    def config_file(self) -> Path:
        return self.folder / ("open_clip_config.json" if self.is_open_clip else "config.json")

    @property
    def is_timm(self) -> bool:
        return "pretrained_cfg" in self.config

    @property
    def is_generative(self) -> bool:
        config = _read_if_any(self.config_file)
        return bool(re.search(r'For(CausalLM|ConditionalGeneration)"', config))

    @cached_property
    def is_open_clip(self) -> bool:
        """Whether open_clip loads it. A model that is in both layouts goes to transformers."""
        has_towers = '"text_config"' in _read_if_any(self.folder / "config.json")
        for_transformers = has_towers and _first_match(self.folder, _WEIGHTS_PATTERNS)
        return (self.folder / "open_clip_config.json").is_file() and not for_transformers

    @cached_property
    def weight_files(self) -> list[Path]:
        patterns = _OPEN_CLIP_WEIGHTS_PATTERNS if self.is_open_clip else _WEIGHTS_PATTERNS
        return _first_match(self.folder, patterns)

    @cached_property
    def weights_digest(self) -> str:
        """A hash of the weight files, which does not depend on their location."""
        return fingerprint(*map(file_digest, self.weight_files))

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
    folder = user_path(name)
    # open_clip's documentation writes a hub name with this prefix.
    model = Pretrained(name, folder if folder.is_dir() else _download(name.removeprefix("hf-hub:")))
    if not model.config_file.is_file() or not model.weight_files:
        raise InputError(
            f"The model {name} lacks {model.config_file.name} or its weights: give a folder that "
            "transformers, timm or open_clip saved."
        )
    return model


def file_digest(path: Path) -> str:
    """Return a file's SHA-256. Weights are large, so it is cached by path, size and mtime."""
    stat = path.stat()
    memo = cache_folder() / "digests" / fingerprint(path.resolve(), stat.st_size, stat.st_mtime_ns)
    if not memo.exists():
        with path.open("rb") as file:
            write_atomic(memo, hashlib.file_digest(file, "sha256").hexdigest())
    return memo.read_text()


def _first_match(folder: Path, patterns: list[str]) -> list[Path]:
    """Return the files of the first pattern that matches any."""
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in patterns)), [])


def _read_if_any(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def _has_preprocessing(model: Pretrained) -> bool:
    """Return whether the folder has the image processor, tokenizer and chat template it needs.

    Another program may have downloaded only the weights.
    """
    folder, config = model.folder, _read_if_any(model.config_file)
    has_tokenizer = any(folder.glob("tokenizer*"))
    for_images = '"pretrained_cfg"' in config or any(folder.glob("*processor_config.json"))
    if model.is_open_clip:
        return has_tokenizer or '"hf_tokenizer_name"' not in config
    if model.is_generative:
        is_inline = '"chat_template"' in _read_if_any(folder / "tokenizer_config.json")
        has_template = is_inline or any(folder.glob("chat_template.*"))
        return has_tokenizer and has_template and (for_images or '"vision_config"' not in config)
    return for_images and ('"text_config"' not in config or has_tokenizer)


def _download(name: str) -> Path:
    """Return a hub model's local folder, downloading only if there is no complete copy.

    An existing copy is never updated, so results do not change when the hub does.
    """
    failure: Exception = FileNotFoundError(errno.ENOENT, "it has no weights for PyTorch")
    for offline, weights in product([True, False], _WEIGHTS_PATTERNS + _OPEN_CLIP_WEIGHTS_PATTERNS):
        # A copy with its chat template in a JSON file is complete without the Jinja file.
        templates = [] if offline else ["*.jinja"]
        try:
            folder = snapshot_download(
                name,
                revision=_REVISIONS.get(name),
                allow_patterns=[*_SETTINGS_PATTERNS, *templates, weights],
                local_files_only=offline,
            )
        except Exception as error:  # The hub's HTTP client, and so its errors, vary by version.
            if not offline:
                failure = error
                break
        else:
            model = Pretrained(name, Path(folder))
            if model.weight_files and (not offline or _has_preprocessing(model)):
                return model.folder
    raise InputError(f"Cannot get the model {name} {_explain(failure)}") from failure


def _explain(failure: Exception) -> str:
    """Return the cause of a failed download, and what to do."""
    errors = [failure, failure.__cause__]  # The hub reports some refusals as a missing local file.
    statuses = {getattr(getattr(error, "response", None), "status_code", 0) for error in errors}
    if isinstance(failure, GatedRepoError):
        return f"(it is gated): accept its terms on its Hugging Face page, then {_LOG_IN}."
    if statuses & {401, 403, 404}:
        return f"(not found, or no access): check its name. If it is private or gated, {_LOG_IN}."
    cause = getattr(failure, "strerror", None) or type(failure).__name__
    return (
        f"({cause}): check its name, the network and the free disk space, or give a local folder "
        "that holds it."
    )


@contextmanager
def loading(pretrained: Pretrained) -> Iterator[None]:
    """Convert a library's errors while loading a model into a one-line `InputError`."""
    try:
        yield
    except ImportError as error:
        cause = " ".join(str(error).split()).partition(". ")[0]
        raise InputError(
            f"Cannot load the model {pretrained.name} ({cause}): install the missing package."
        ) from error
    except _LOADING_ERRORS as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot load the model {pretrained.name} ({cause}): "
            "download it again, or use another model."
        ) from error

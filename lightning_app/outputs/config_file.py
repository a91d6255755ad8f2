"""Writing a run's config.yaml, and reading those of earlier releases."""

import copy
from collections.abc import Mapping
from typing import Any

import yaml

from lightning_app.redaction import redact

FORMAT_VERSION = 2


def config_text(config: Mapping[str, Any]) -> str:
    """Return a config as YAML that repeats the run, without credentials or `fresh`."""
    config = redact(dict(config))  # a copy
    if "fresh" in (settings := config["model"].get("init_args", {})):
        settings["fresh"] = False  # Repeating the run must not set later decisions aside.
    text = yaml.safe_dump(config, allow_unicode=True, sort_keys=False)
    return f"# imagetaxa config, format {FORMAT_VERSION}\n{text}"


def upgraded(config: dict[str, Any]) -> dict[str, Any]:
    """Convert format 1, in which modules had `write`, and `--xmp` was a callback."""
    config = copy.deepcopy(config)
    model, trainer = config.get("model"), config.get("trainer")
    if not isinstance(model, dict):
        return config
    (model.get("init_args") or {}).pop("write", None)
    callbacks = trainer.get("callbacks") if isinstance(trainer, dict) else None
    if isinstance(callbacks, list):
        for callback in list(filter(_writes_sidecars, callbacks)):
            callbacks.remove(callback)
            model.setdefault("init_args", {}).update(callback.get("init_args", {}), xmp=True)
    return config


def _writes_sidecars(callback: object) -> bool:
    return isinstance(callback, dict) and callback.get("class_path", "").endswith("WriteSidecars")

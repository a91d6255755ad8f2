"""A run's config.yaml, and the complete configs of `discover` and `tag`."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from lightning_app.files import read_text
from lightning_app.outputs.results_folder import write_result
from lightning_app.redaction import redact

FORMAT_VERSION = 1
_DEFAULTS = Path(__file__).parent / "data" / "defaults.yaml"


def write_config(path: Path, text: str) -> None:
    """Write a config's YAML text, under a line that gives its format, without credentials."""
    if (public := redact(config := yaml.safe_load(text))) != config:
        text = yaml.safe_dump(public, allow_unicode=True, sort_keys=False)
    write_result(path, f"# imagetaxa config, format {FORMAT_VERSION}\n{text}")


def complete_config(command: str, values: Mapping[str, Any]) -> str:
    """Return every setting of `discover` or `tag` as YAML, as LightningCLI would write it.

    Args:
        command: `discover` or `tag`.
        values: Those that differ from the defaults, by dotted config key.
    """
    config = _merged(yaml.safe_load(read_text(_DEFAULTS))[command], nested(values))
    text = yaml.safe_dump(config, allow_unicode=True, sort_keys=False)
    return f"# lightning.pytorch=={version('lightning')}\n{text}"


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """Convert dotted keys to a nested config, with model and data values under `init_args`."""
    config: dict[str, Any] = {}
    for key, value in values.items():
        group, dot, name = key.partition(".")
        if not dot:
            config[key] = value
        elif group == "trainer":
            config.setdefault(group, {})[name] = value
        else:
            config.setdefault(group, {"init_args": {}})["init_args"][name] = value
    return config


def _merged(config: Any, changes: Any) -> Any:
    if not isinstance(changes, dict):
        return changes
    return config | {key: _merged(config[key], value) for key, value in changes.items()}

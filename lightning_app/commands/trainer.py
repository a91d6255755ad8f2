"""The `fit`, `validate`, `test` and `predict` commands, which run in Lightning."""

import argparse
import json
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lightning_app.commands.arguments import Commands
from lightning_app.errors import InputError
from lightning_app.files import read_text, user_path
from lightning_app.jobs.checkpoints import find_checkpoint, remember_fit
from lightning_app.outputs.fit_folder import NEXT_CONFIG, config_of
from lightning_app.outputs.results_folder import is_result
from lightning_app.tagging.checkpoint_file import read_checkpoint

CONFIGS = Path(__file__).parent.parent / "configs"
SETTINGS_HELP = (
    "Any setting of the config can be given too, such as --data.images DIR, --data.batch_size 16 "
    "or --trainer.devices 2. --print_config lists them all."
)
_SETTING = re.compile(r"--(model|data|trainer|seed_everything|print_config)\b")
_LOOPS = {
    "fit": "train a model",
    "validate": "score a model on its validation images",
    "test": "score a model against the images' labels, and write metrics.json",
    "predict": "run a model and write its results",
}


def register(commands: Commands) -> None:
    bundled = ", ".join(sorted(path.name for path in CONFIGS.glob("*.yaml")))
    for loop, summary in _LOOPS.items():
        parser = commands.add_parser(loop, help=summary, description=summary, epilog=SETTINGS_HELP)
        parser.add_argument(
            "--config",
            "-c",
            action="append",
            metavar="FILE",
            help=f"a YAML file, or one of {bundled}; later ones override earlier ones "
            "(default: the settings that the checkpoint was trained with)",
        )
        parser.add_argument(
            "--ckpt_path",
            metavar="FILE",
            help=f"a checkpoint to {'resume' if loop == 'fit' else 'use'}, or `last` for the latest"
            + ("" if loop == "fit" else " (default without --config: last)"),
        )
        parser.add_argument("--out", metavar="DIR", help="the output folder")
        parser.set_defaults(run=_run, loop=loop, settings=[])


def split_settings(args: Iterable[str]) -> tuple[list[str], list[str]]:
    """Split arguments into those for argparse and the config settings for LightningCLI."""
    command_args: list[str] = []
    settings: list[str] = []
    awaits_value = False
    for arg in args:
        is_setting = bool(_SETTING.match(arg))
        (settings if is_setting or awaits_value else command_args).append(arg)
        awaits_value = is_setting and "=" not in arg and arg != "--print_config"
    return command_args, settings


def names_images(settings: Iterable[str]) -> bool:
    """Return whether one of the settings is `--data.images`."""
    return any(re.match(r"--data\.(init_args\.)?images", setting) for setting in settings)


def given_values(values: Mapping[str, Any], arguments: Iterable[str]) -> dict[str, Any]:
    """Return the values that are not None. Refuse any, or any argument, that YAML cannot hold."""
    given = {key: value for key, value in values.items() if value is not None}
    typed = "=".join([json.dumps(given, ensure_ascii=False), *arguments])
    if not_utf8 := re.search(r'[^"=]*[\ud800-\udfff][^"=]*', typed):
        raise InputError(f"The name {not_utf8[0]!r} is not UTF-8: rename it, or name its folder.")
    return given


def nested(values: Mapping[str, Any], config: dict[str, Any] | None = None) -> dict[str, Any]:
    """Set dotted keys in a config, by default a new one. Model and data go under `init_args`."""
    config = config or {}
    for key, value in values.items():
        group, dot, name = key.partition(".")
        if not dot:
            config[key] = value
        elif group == "trainer":
            config.setdefault(group, {})[name] = value
        else:
            config.setdefault(group, {}).setdefault("init_args", {})[name] = value
    return config


def find_config(name: str) -> Path:
    """Return the path of a config, given a file or a bundled name with or without `.yaml`."""
    for path in (user_path(name), CONFIGS / name, CONFIGS / f"{name}.yaml"):
        if path.is_file():
            return path
    raise InputError(f"Config {name} not found: give a YAML file, or a bundled one (see --help).")


def _run(options: argparse.Namespace) -> None:
    """Run the chosen loop. Without `--config`, use the config that is beside the checkpoint."""
    loop, settings = options.loop, options.settings
    configs = [find_config(name) for name in options.config or []]
    values: dict[str, Any] = {}
    if loop == "fit" and not configs and options.ckpt_path is None:
        raise InputError("Say what to train: `fit --config hitag.yaml`, or --ckpt_path to resume.")
    if loop == "fit" and options.ckpt_path == "last" and (stopped := _stopped_fit()):
        print("The latest fit stopped before its first checkpoint: restarting it.", file=sys.stderr)
        if not configs:
            configs, values["out"] = [stopped], str(stopped.parent)
    elif options.ckpt_path is not None or not configs:
        checkpoint = find_checkpoint("last" if options.ckpt_path is None else options.ckpt_path)
        read_checkpoint(checkpoint)  # It reports a damaged file in one line.
        print(f"Using {checkpoint}", file=sys.stderr)
        values["ckpt_path"] = str(checkpoint)
        if not configs:
            if not (config := config_of(checkpoint)).is_file():
                raise InputError(f"There is no config.yaml beside {checkpoint}: give --config.")
            configs = [config]
            values["out"] = str(config.parent if loop == "fit" else config.parent / loop)
            if loop != "fit":
                settings = [*_overrides_after_fit(loop, config, settings), *settings]
    if options.out is not None:
        values["out"] = str(user_path(options.out))
    if loop == "fit" and "out" in values:
        remember_fit(values["out"])
    given = given_values(values, [*map(str, configs), *settings])
    from lightning_app.commands import engine

    engine.run(loop, configs, given, settings)


def _stopped_fit() -> Path | None:
    """Return the config of a fit that started after the latest checkpoint, in the same folder."""
    config = find_checkpoint("last").with_name(NEXT_CONFIG)
    return config if is_result(config) else None


def _overrides_after_fit(loop: str, config: Path, settings: list[str]) -> list[str]:
    """Return the settings to override when another loop reuses a fit's config.

    Prints a warning if the model is about to be scored on its training images.
    """
    if names_images(settings):
        return ["--trainer.logger=false", "--data.val_images=null", "--data.labels=null"]
    held_out = re.search(r"val_images(?!: null)", " ".join([read_text(config), *settings]))
    if loop != "predict" and not held_out:
        print("These are the training images: choose others with --data.images.", file=sys.stderr)
    return ["--trainer.logger=false"]

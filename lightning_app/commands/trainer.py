"""`fit`, `validate`, `test` and `predict`, and the everyday commands' way into the same loops."""

import argparse
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lightning_app.commands.arguments import Commands
from lightning_app.errors import InputError

CONFIGS = Path(__file__).parent.parent / "configs"
SETTINGS_HELP = (
    "Any setting of the config can be given too, such as --data.images DIR, --model.seed 1 or "
    "--trainer.devices 2. --print_config lists them all."
)
_SETTING = re.compile(r"--(model|data|trainer|ckpt_path|seed_everything|print_config)\b")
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
            required=True,
            metavar="FILE",
            help=f"a YAML file, or one of {bundled}; later ones override earlier ones",
        )
        parser.add_argument("--out", metavar="DIR", help="where the results go")
        parser.set_defaults(run=_run, loop=loop, settings=[])


def split_settings(args: Iterable[str]) -> tuple[list[str], list[str]]:
    """A command's own arguments, and the config settings that only the LightningCLI can check."""
    own: list[str] = []
    settings: list[str] = []
    awaits_value = False
    for arg in args:
        is_setting = bool(_SETTING.match(arg))
        (settings if is_setting or awaits_value else own).append(arg)
        awaits_value = is_setting and "=" not in arg and arg != "--print_config"
    return own, settings


def run_loop(
    loop: str, configs: Iterable[str], values: Mapping[str, Any], settings: Iterable[str] = ()
) -> None:
    """Run a Lightning loop from configs, overridden by `values`, overridden by `settings`.

    `values` maps dotted config keys to values. `None` leaves a key as the configs have it.
    """
    paths = [find_config(name) for name in configs]
    from lightning_app.commands import engine

    engine.run(loop, paths, {k: v for k, v in values.items() if v is not None}, list(settings))


def find_config(name: str) -> Path:
    for path in (Path(name), CONFIGS / name, CONFIGS / f"{name}.yaml"):
        if path.is_file():
            return path
    raise InputError(f"No config {name}: name a YAML file, or a bundled one (see --help).")


def _run(options: argparse.Namespace) -> None:
    run_loop(options.loop, options.config, {"out": options.out}, options.settings)

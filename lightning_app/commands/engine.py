"""The LightningCLI that runs `fit`, `validate`, `test` and `predict`."""

import io
import json
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError
from lightning import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI, SaveConfigCallback
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from lightning_app.collectives import broadcast_from_rank_zero
from lightning_app.commands import machine
from lightning_app.commands.jobs import print_result
from lightning_app.commands.progress import ProgressBar
from lightning_app.commands.trainer import nested
from lightning_app.errors import InputError
from lightning_app.files import read_text
from lightning_app.hardware import limit_threads
from lightning_app.modules.tagger_checkpoints import LastCheckpoint
from lightning_app.outputs.config_file import config_text, upgraded
from lightning_app.outputs.fit_folder import CONFIG, NEXT_CONFIG, checkpoints_in, results_folder
from lightning_app.outputs.results_folder import remove_result, write_result
from lightning_app.outputs.tables import format_metrics
from lightning_app.redaction import redact

# Options that only some loops have. The modules store their predictions and print their metrics.
_OUTPUT_OPTIONS = {"predict": "return_predictions", "validate": "verbose", "test": "verbose"}


class ImagetaxaCLI(LightningCLI):
    """A LightningCLI with an `--out` option, default callbacks and one-line errors."""

    def __init__(self, loop: str, args: list[str], **options: Any) -> None:
        self.loop = loop
        super().__init__(LightningModule, LightningDataModule, args=[loop, *args], **options)

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        """Return only the loop to run, since each loop's parser is slow to build."""
        return {self.loop: super().subcommands()[self.loop]}

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--out", type=str, default="runs", help="Where the results go.")
        parser.link_arguments("out", "trainer.default_root_dir")
        parser.set_defaults({"trainer.logger": False, "trainer.use_distributed_sampler": False})

    def before_instantiate_classes(self) -> None:
        config = self.config[self.loop]
        config.out = str(results_folder(Path(config.out), self.loop))
        config.trainer.default_root_dir = config.out

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except (ValueError, MisconfigurationException) as error:
            raise _to_input_error(error) from error

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        callbacks: list[Callback] = [StopOnSigterm()]
        settings = self.config_init[self.loop].trainer
        if settings.enable_progress_bar is not False:
            callbacks.append(ProgressBar())
        self.trainer_defaults = {"callbacks": callbacks}
        trainer = super().instantiate_trainer(**machine.trainer_overrides(settings), **kwargs)
        machine.check_ranks(trainer)
        if self.loop == "fit":
            _check_one_kind_of_fit(trainer)
        return trainer


class SaveResults(SaveConfigCallback):
    """Writes config.yaml when training starts, or with the results of `test` or `predict`.

    Lightning writes it at setup, so a failed run would overwrite the config of earlier results.
    """

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Skip the parent class's early write."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            folder, savers = Path(trainer.default_root_dir), trainer.checkpoint_callbacks
            remove_result(folder / NEXT_CONFIG)
            has_old_fit = any(
                isinstance(c, LastCheckpoint) and c.holds_earlier_fit(trainer) for c in savers
            )
            name = NEXT_CONFIG if has_old_fit else CONFIG
            write_result(folder / name, config_text(self._config()))

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        out, job = Path(trainer.default_root_dir), vars(pl_module).get("job")
        if job:
            broadcast_from_rank_zero(lambda: print_result(job, job.save(out, self._config())))
        elif trainer.is_global_zero and stage != "fit":
            if metrics := getattr(pl_module, "metrics", None):
                print(format_metrics(metrics))
            if stage == "test":
                write_result(out / CONFIG, config_text(self._config()))

    def _config(self) -> dict[str, Any]:
        return yaml.safe_load(self.parser.dump(self.config, skip_none=False))


class StopOnSigterm(Callback):
    """Exits on SIGTERM during `predict` and `test`.

    Lightning catches the signal but acts on it only in `fit`. It restores the handler afterwards.
    """

    def on_predict_start(self, *_: object) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))

    def on_test_start(self, *_: object) -> None:
        self.on_predict_start()


def run(
    loop: str, configs: list[Path], values: Mapping[str, Any], settings: list[str]
) -> LightningCLI:
    """Run a Lightning loop. Later sources of settings override earlier ones.

    Args:
        loop: `fit`, `validate`, `test` or `predict`.
        configs: YAML config files.
        values: Values by dotted config key, such as `model.k`.
        settings: Further command-line arguments for LightningCLI.
    """
    _silence_libraries()
    limit_threads()
    args = [f"--config={_config_argument(path)}" for path in configs]
    if loop in _OUTPUT_OPTIONS:
        values = {**values, _OUTPUT_OPTIONS[loop]: False}
    # As a JSON config, a value keeps its type: a folder called `null` or `2024` stays text.
    args += [f"--config={json.dumps(nested(values), ensure_ascii=False)}", *settings]
    prints_config = any(arg.startswith("--print_config") for arg in settings)
    try:
        with _redacted_stdout() if prints_config else nullcontext():
            return ImagetaxaCLI(
                loop,
                args,
                subclass_mode_model=True,
                subclass_mode_data=True,
                save_config_callback=SaveResults,
                seed_everything_default=0,
                auto_configure_optimizers=False,
                parser_kwargs={"exit_on_error": False},
            )
    except (ArgumentError, MisconfigurationException) as error:
        raise _to_input_error(error) from error


@contextmanager
def _redacted_stdout() -> Iterator[None]:
    """Hold back what is printed, and then print it without any URL's credentials."""
    try:
        with redirect_stdout(printed := io.StringIO()):
            yield
    finally:
        print(redact(printed.getvalue()), end="")


def _check_one_kind_of_fit(trainer: Trainer) -> None:
    """Refuse a folder with another model's checkpoint, whose config.yaml would be replaced."""
    own = {c.file_name for c in trainer.checkpoint_callbacks if isinstance(c, LastCheckpoint)}
    found = checkpoints_in(folder := Path(trainer.default_root_dir))
    if own and found and not own & found:
        raise InputError(f"{folder} holds another model's {min(found)}: choose another --out.")


def _config_argument(path: Path) -> str:
    """Return a config's path or, if it is not ASCII or needs a change, its text.

    jsonargparse would open the file in the locale's encoding, which on Windows is not UTF-8.
    """
    text = read_text(path)
    with suppress(yaml.YAMLError):  # jsonargparse reports it.
        if isinstance(config := yaml.safe_load(text), dict):
            changed = upgraded(config)
            for option in _OUTPUT_OPTIONS.values():
                changed.pop(option, None)
            if changed != config:
                return yaml.safe_dump(changed, allow_unicode=True)
    return str(path) if path.read_bytes().isascii() else f"{text}\n"


def _to_input_error(error: BaseException) -> InputError:
    """Return the `InputError` that caused `error`, or else a new one with a one-line message.

    jsonargparse writes errors on many lines, and wraps those that constructors raise.
    """
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, InputError):
            return cause
        cause = cause.__cause__
    return InputError(f"Bad setting: {' '.join(str(error).split())}")


def _silence_libraries() -> None:
    """Silence the libraries' tips, and their warnings about choices that are deliberate here."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    os.environ.setdefault("JSONARGPARSE_DEPRECATION_WARNINGS", "off")  # They concern Lightning.
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    for message in (
        "LightningCLI's args parameter",
        "Your `IterableDataset` has `__len__`",
        "You passed in a `val_dataloader` but",
        "Total length of `list` across ranks is zero",  # a fit without validation images
        ".*`tensorboardX` has been removed",
        "predict returned None",
        ".*LeafSpec",
    ):
        warnings.filterwarnings("ignore", message)

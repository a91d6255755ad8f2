"""`discover`, `tag`, `audit` and `annotate`: each runs a job, whose settings are its flags."""

import argparse
import os
import sys
from collections.abc import Mapping
from dataclasses import Field, asdict, fields
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

import yaml

from lightning_app.commands import trainer
from lightning_app.commands.arguments import Commands, add_images, positive
from lightning_app.commands.xmp import print_outcomes
from lightning_app.errors import InputError
from lightning_app.files import read_text, user_path
from lightning_app.jobs import settings as job_settings
from lightning_app.jobs.checkpoints import find_checkpoint
from lightning_app.jobs.settings import COUNT, Settings, TreeSettings, help_texts, value_type
from lightning_app.outputs.fit_folder import results_folder

if TYPE_CHECKING:
    from lightning_app.jobs.job import Job

_JOBS: dict[str, tuple[type[Settings], str]] = {
    "discover": (job_settings.DiscoverySettings, "lightning_app.jobs.discover.DiscoveryJob"),
    "tag": (job_settings.TagSettings, "lightning_app.jobs.tag.TagJob"),
    "audit": (job_settings.AuditSettings, "lightning_app.jobs.audit.AuditJob"),
    "annotate": (job_settings.AnnotationSettings, "lightning_app.jobs.annotate.AnnotationJob"),
}
_METAVARS = {int: "N", float: "X", str: "NAME"}
_ALTERNATIVES = {"k", "granularity", "into"}  # flags of which a command takes at most one
_LAUNCHER_VARIABLES = {"LOCAL_RANK", "SLURM_NTASKS"}  # Every rank must take part in such a run.


def register(commands: Commands) -> None:
    for name, (settings, _) in _JOBS.items():
        description = (settings.__doc__ or "").partition("Args:")[0].strip()
        summary = description[0].lower() + description[1:].partition(".")[0]
        parser = commands.add_parser(
            name, help=summary, description=description, epilog=trainer.SETTINGS_HELP
        )
        add_images(parser)
        parser.add_argument(
            "--out", metavar="DIR", help=f"the output folder (default: runs/{name})"
        )
        by_name = {field.name: field for field in fields(settings)}
        alternatives = parser.add_mutually_exclusive_group() if "k" in by_name else parser
        for flag, text in help_texts(settings).items():
            _add_flag(alternatives if flag in _ALTERNATIVES else parser, by_name[flag], text)
        parser.set_defaults(run=partial(_run, name), settings=[])


def print_result(job: "Job[Any]", summary: str) -> None:
    """Print what a job has saved."""
    print(summary)
    if job.outcomes is not None:
        print_outcomes(job.outcomes, job.settings.dry_run)


def _add_flag(parser: Any, setting: Field[Any], text: str) -> None:
    """Add a setting's flag, if its type has one. Its value is None unless it is given."""
    flag, kind = f"--{setting.name.replace('_', '-')}", value_type(setting)
    if kind is not bool and setting.default is not None:
        text += f" Default: {setting.default}"
    add = partial(parser.add_argument, flag, default=None, help=text.replace("%", "%%"))
    if kind is bool:
        add(action="store_true" if setting.default is False else argparse.BooleanOptionalAction)
    elif get_origin(kind) is Literal:
        add(choices=get_args(kind))
    elif kind in _METAVARS:
        add(type=positive if setting.metadata == COUNT else kind, metavar=_METAVARS[kind])


def _run(command: str, options: argparse.Namespace) -> None:
    """Run a job in this process or, for several devices or a Trainer's settings, in Lightning."""
    settings_class, job_class = _JOBS[command]
    if options.images and trainer.names_images(options.settings):
        raise InputError("Give the images either as IMAGES or as one value of --data.images.")
    values = {f"model.{it.name}": getattr(options, it.name, None) for it in fields(settings_class)}
    values |= {
        "data.images": options.images or None,
        "out": options.out and str(user_path(options.out)),
    }
    if issubclass(settings_class, TreeSettings) and options.checkpoint is not None:
        values["model.checkpoint"] = str(find_checkpoint(options.checkpoint))  # `last` may change.
    values = trainer.given_values(values, options.settings)
    config_file = trainer.CONFIGS / f"{command}.yaml"
    parsed = _parse_settings(settings_class, options.settings)
    if parsed is None or _has_several_devices():
        from lightning_app.commands import engine

        engine.run("predict", [config_file], values, options.settings)
        return
    bundled = yaml.safe_load(read_text(config_file))
    config = trainer.nested({"data.images": None} | values | parsed, bundled)
    settings = settings_class(**config["model"].get("init_args", {}))
    config["model"]["init_args"] = asdict(settings)
    config["out"] = str(results_folder(Path(config["out"]), "predict"))
    _run_here(resolve_name(job_class), settings, config)


def _run_here(job_class: type["Job[Any]"], settings: Settings, config: Mapping[str, Any]) -> None:
    from lightning_app.data.batches import inference_share
    from lightning_app.data.demo import notice_for
    from lightning_app.data.sources import open_collection
    from lightning_app.embedding.runtime import Runtime
    from lightning_app.hardware import limit_threads
    from lightning_app.jobs.job import run_job

    limit_threads()
    loading, out = dict(config["data"]["init_args"]), Path(config["out"])
    if notice := notice_for(images := loading.pop("images")):
        print(notice, file=sys.stderr)
    source, runtime = open_collection(images), Runtime.create(precision=settings.precision)
    batch_size = loading.get("batch_size")
    batch_size = runtime.batch_size if batch_size is None else batch_size
    share = inference_share(source, runtime.device, batch_size, loading.get("num_workers"))
    run_job(job := job_class(settings, runtime), share, out)
    print_result(job, job.save(out, config))


def _parse_settings(settings_class: type[Settings], args: list[str]) -> dict[str, Any] | None:
    """Parse arguments such as `--model.k 3`. Return None if any is for Lightning, or is invalid."""
    if not args:
        return {}
    from jsonargparse import ArgumentError, ArgumentParser

    parser = ArgumentParser(exit_on_error=False, print_config=None)
    parser.add_class_arguments(settings_class, "model")
    parser.add_argument("--data.images", type=str | list[str] | None)
    parser.add_argument("--data.batch_size", type=int | None)
    parser.add_argument("--data.num_workers", type=int | None)
    try:
        parsed = parser.parse_args(args, defaults=False).as_dict()
    except ArgumentError:
        return None
    return {f"{group}.{name}": it for group, own in parsed.items() for name, it in own.items()}


def _has_several_devices() -> bool:
    import torch

    return torch.cuda.device_count() > 1 or not _LAUNCHER_VARIABLES.isdisjoint(os.environ)

"""Adapting the Trainer's settings to the machine: its processors and its SLURM job."""

import os
from typing import Any

import torch
from jsonargparse import Namespace
from lightning import Trainer
from lightning.pytorch.plugins.environments import (
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from lightning_app.embedding.runtime import choose_dtype
from lightning_app.errors import InputError
from lightning_app.hardware import best_device, cuda_problem, warn_if_cuda_is_unusable

_HOW_TO_LAUNCH = (
    "use `srun --nodes N --ntasks-per-node D` with --trainer.num_nodes N and --trainer.devices D, "
    "or run a single task."
)


def trainer_overrides(settings: Namespace) -> dict[str, Any]:
    """Return the Trainer arguments that this machine needs in place of those in `settings`."""
    overrides: dict[str, Any] = {}
    # A forking strategy must not use CUDA before it forks, so it skips this probe.
    if "fork" not in str(settings.strategy):
        if settings.accelerator == "auto" and warn_if_cuda_is_unusable():
            overrides["accelerator"] = "cpu"
        elif settings.accelerator in ("cuda", "gpu") and (problem := cuda_problem()):
            raise InputError(problem)
        if settings.precision == "bf16-mixed" and _emulates_bfloat16(settings.accelerator):
            overrides["precision"] = "32-true"
    if not settings.plugins and _slurm_tasks() > 1:
        if "SLURM_STEP_ID" not in os.environ:
            # Without srun, SLURM starts only this process, so Lightning must start the other ranks.
            overrides["plugins"] = [LightningEnvironment()]
        elif "SLURM_NTASKS_PER_NODE" not in os.environ:
            raise InputError(f"SLURM's --ntasks is not supported: {_HOW_TO_LAUNCH}")
    return overrides


def check_ranks(trainer: Trainer) -> None:
    """Raise `InputError` if srun's tasks would each repeat the whole run."""
    is_srun = "SLURM_STEP_ID" in os.environ and _slurm_tasks() > 1
    if is_srun and trainer.num_devices * trainer.num_nodes == 1:
        raise InputError(f"srun started {_slurm_tasks()} tasks for one device: {_HOW_TO_LAUNCH}")


def _emulates_bfloat16(accelerator: object) -> bool:
    """Return whether the run is on a CPU that lacks bfloat16, and so is far faster in float32."""
    is_cpu = accelerator == "cpu" or (accelerator == "auto" and best_device().type == "cpu")
    return is_cpu and choose_dtype("auto", torch.device("cpu")) != torch.bfloat16


def _slurm_tasks() -> int:
    """Return the SLURM job's number of tasks, or 1 if SLURM does not manage the ranks."""
    if TorchElasticEnvironment.detect() or not SLURMEnvironment.detect():
        return 1
    return int(os.environ["SLURM_NTASKS"])

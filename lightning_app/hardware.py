"""The processors that this process can really use."""

import logging
import os
import platform
import warnings
from functools import cache

import joblib
import torch

IS_X86 = platform.machine().lower() in {"x86_64", "amd64"}


def usable_cores() -> int:
    """Return the number of CPU cores, within the limits of the container and of the SLURM task."""
    cores = joblib.cpu_count()  # It respects the CPU affinity and the cgroup's quota.
    return min(cores, int(os.environ.get("SLURM_CPUS_PER_TASK", cores)))


def cores_per_rank(ranks_per_node: int) -> int:
    """Return one rank's share of the cores. srun's tasks have their own, and others share them."""
    is_task = {"SLURM_STEP_ID", "SLURM_CPUS_PER_TASK"} <= os.environ.keys()
    has_own_cores = is_task and int(os.environ.get("SLURM_NTASKS_PER_NODE", 1)) == ranks_per_node
    return usable_cores() // (1 if has_own_cores else ranks_per_node)


def loading_workers(device: torch.device, ranks_per_node: int = 1) -> int:
    """Return a rank's number of decoding processes. On a CPU, threads decode between batches."""
    return 0 if device.type == "cpu" else min(max(cores_per_rank(ranks_per_node) - 2, 1), 16)


def limit_threads() -> None:
    """Use no more threads than cores. torch's own count ignores a container's CPU quota."""
    if "OMP_NUM_THREADS" not in os.environ and torch.get_num_threads() > usable_cores():
        torch.set_num_threads(usable_cores())


def best_device() -> torch.device:
    """Return the accelerator if there is a usable one, or else the CPU."""
    if warn_if_cuda_is_unusable():
        return torch.device("cpu")
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


@cache
def warn_if_cuda_is_unusable() -> bool:
    """Return whether an NVIDIA GPU is present but unusable. If so, log the reason once."""
    if problem := cuda_problem():
        logging.getLogger(__name__).warning("%s Using the CPU.", problem)
    return problem is not None


def cuda_problem() -> str | None:
    """Explain why the NVIDIA GPU cannot be used. Return None if it can, or if there is none.

    The device count includes GPUs whose driver or architecture is too old for this build of torch,
    so only running a kernel tells.
    """
    with warnings.catch_warnings(action="ignore"):
        if not (devices := torch.cuda.device_count()):
            return None
        rank = int(os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or 0)
        try:
            torch.ones(1, device=f"cuda:{rank % devices}").add(1).item()
        except (RuntimeError, AssertionError) as error:
            cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
            return (
                f"torch {torch.__version__} cannot use this GPU ({cause}): update the driver, or "
                "install a build of torch that supports it."
            )
    return None

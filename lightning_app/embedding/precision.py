"""The choice of the dtype that a frozen encoder runs in."""

import torch

from lightning_app.embedding.defaults import Precision


def choose_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """Return the named dtype or, for `auto`, bfloat16 if it is native and otherwise float32.

    With `auto`, `Runtime` may also run the default models' layers in int8.
    """
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = (
            device.type == "cpu"
            and torch.cpu.get_capabilities().get("avx512_bf16", False)
            and torch.backends.cpu.get_cpu_capability()
            == "AVX512"  # ATEN_CPU_CAPABILITY lowers it.
        )
    return torch.bfloat16 if native else torch.float32

"""How frozen models run: the device, the dtype, the kernels and the batching."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from lightning_app.embedding.defaults import Precision
from lightning_app.embedding.fused import fuse_for_cpu
from lightning_app.embedding.threads import chunk_threads, in_threads
from lightning_app.hardware import best_device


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
            # The variable ATEN_CPU_CAPABILITY can lower this.
            and torch.backends.cpu.get_cpu_capability() == "AVX512"
        )
    return torch.bfloat16 if native else torch.float32


@dataclass(frozen=True)
class Runtime:
    """Runs frozen models with PyTorch. Another back end overrides `prepare` and `submit`."""

    device: torch.device
    dtype: torch.dtype
    int8: bool = False  # whether the default models may be approximated, without `prepare`
    collection_size: int = 256  # images in the source; no chunk on a GPU is padded beyond it

    @classmethod
    def create(cls, device: torch.device | None = None, precision: Precision = "auto") -> Self:
        """Create a runtime on `device`, or on the best available one."""
        device = device or best_device()
        int8 = precision == "auto" and device.type == "cpu"
        return cls(device, choose_dtype(precision, device), int8)

    @property
    def chunk_size(self) -> int:
        """The images per forward pass: enough to keep the device busy, within its memory."""
        if self.device.type == "cpu":
            return 4
        is_cuda = self.device.type == "cuda"
        is_large = is_cuda and torch.cuda.get_device_properties(self.device).total_memory > 15e9
        return min(256 if is_large else 64, self.collection_size)

    @property
    def batch_size(self) -> int:
        """The number of images to read, look up in the cache and store at a time.

        On a CPU it is a few seconds' work, so that the progress bar keeps moving.
        """
        if self.device.type == "cpu":
            return min(16 * torch.get_num_threads(), 64)
        return self.chunk_size

    def prepare(self, model: nn.Module) -> nn.Module:
        """Move a model to the device and optimise it for inference, in place."""
        model = model.to(self.device, self.dtype).eval()
        is_native = self.dtype == choose_dtype("auto", self.device) == torch.bfloat16
        if is_native and self.device.type == "cpu":
            fuse_for_cpu(model)
        return model

    def submit(
        self, forward: Callable[[Tensor], Sequence[Tensor]], inputs: Tensor
    ) -> Callable[[], list[Tensor]]:
        """Start `forward` on chunks of the inputs [B, ...]. On a GPU, they run asynchronously.

        The returned function waits for the outputs, and gives each as [B, ...] in float16 on the
        CPU.
        """
        size = len(inputs) if self.int8 else self.chunk_size  # OpenVINO divides them itself.

        def run(chunk: Tensor) -> Sequence[Tensor]:
            # The choice of kernel, and so the rounding, depends on the batch's shape. Padding to a
            # fixed shape makes an embedding independent of the batch size and of the other images.
            if len(chunk) < size:
                chunk = torch.cat([chunk, chunk.new_zeros(size - len(chunk), *chunk.shape[1:])])
            with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                return forward(chunk)

        # On a CPU, one chunk a thread is faster than intra-op parallelism.
        threads = chunk_threads() if self.device.type == "cpu" and not self.int8 else 1
        chunks = in_threads(run, inputs.to(self.device, non_blocking=True).split(size), threads)
        outputs = [torch.cat(parts)[: len(inputs)].half() for parts in zip(*chunks, strict=True)]
        return self._copy_to_cpu(outputs)

    def _copy_to_cpu(self, tensors: list[Tensor]) -> Callable[[], list[Tensor]]:
        """Start copies to the CPU, and return a function that waits for them but not later work."""
        if self.device.type != "cuda":
            return lambda: [tensor.cpu() for tensor in tensors]
        copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
        copied = torch.cuda.Event()
        copied.record(torch.cuda.current_stream(self.device))

        def wait() -> list[Tensor]:
            copied.synchronize()
            return copies

        return wait

"""Running a graph on this processor, and the image towers."""

import io
import os
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_app.embedding.compiled import graphs
from lightning_app.embedding.compiled.layers import GraphBuilder
from lightning_app.embedding.compiled.library import ov
from lightning_app.embedding.features import Features
from lightning_app.embedding.hub import Pretrained, loading
from lightning_app.embedding.prepared import load_or_prepare
from lightning_app.embedding.threads import chunk_threads
from lightning_app.files import fingerprint

# There is only one, since each installs a stack for signal handlers and restores the one before it.
# If two are freed in the wrong order, the next signal, such as Ctrl-C, crashes the process.
_CORE = ov.Core()


class CompiledGraph:
    """A graph that runs on this processor, in several streams that share the cores.

    Args:
        graph: An OpenVINO model, or the bytes that `export` gave on this kind of processor.
        dtype: The type of the products that are not in int8.
    """

    def __init__(self, graph: Any, dtype: torch.dtype) -> None:
        self._streams = chunk_threads()
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if dtype == torch.bfloat16 else "f32",
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "NUM_STREAMS": self._streams,
            "ENABLE_CPU_PINNING": False,  # Other ranks would be pinned to the same cores.
        }
        if isinstance(graph, Tensor):
            self._exported = ov.Tensor(graph.numpy(), shared_memory=True)
            self._model = _CORE.import_model(self._exported, "CPU", settings)
        else:
            self._model = _CORE.compile_model(graph, "CPU", settings)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        """Return the outputs of one pass."""
        outputs = self._model.create_infer_request().infer([it.numpy() for it in inputs])
        return list(map(torch.from_numpy, outputs.to_tuple()))

    def map(self, passes: Iterable[Sequence[Tensor]]) -> list[Tensor]:
        """Run a pass on each list of inputs, and return each output with the passes joined."""
        # Not AsyncInferQueue: its callbacks need Python's lock, and can deadlock as it is freed.
        running: deque[Any] = deque()
        outputs = []

        def finish_oldest() -> None:
            (request := running.popleft()).wait()
            outputs.append([torch.tensor(it.data) for it in request.output_tensors])

        for inputs in passes:
            if self._streams == 1:  # This uses no other thread, so it also works after a fork.
                outputs.append(self(*inputs))
                continue
            running.append(self._model.create_infer_request())
            running[-1].start_async([it.numpy() for it in inputs])
            if len(running) > 2 * self._streams:  # Each stream has its next pass ready.
                finish_oldest()
        while running:
            finish_oldest()
        return [torch.cat(parts) for parts in zip(*outputs, strict=True)]

    def export(self) -> Tensor:
        self._model.export_model(file := io.BytesIO())
        return torch.frombuffer(file.getbuffer(), dtype=torch.uint8)


class CompiledBackbone(nn.Module):
    """A calibrated model's image tower. It is compiled once, and then read from the cache."""

    def __init__(self, pretrained: Pretrained, dtype: torch.dtype) -> None:
        super().__init__()

        def compile_tower() -> Tensor:
            with loading(pretrained):
                tower = CompiledGraph(graphs.image_tower(GraphBuilder(pretrained, "image")), dtype)
            return tower.export()

        # Machines may share the cache, and a compiled tower runs only on its own instruction set.
        limits = sorted(it for it in os.environ.items() if it[0].endswith("_MAX_CPU_ISA"))
        features = sorted(it for it, has in torch.cpu.get_capabilities().items() if has is True)
        name = f"tower-{fingerprint(pretrained.weights_digest, features, limits, dtype)}"
        with torch.autocast("cpu", enabled=False):
            exported = load_or_prepare(name, pretrained.digest, compile_tower)
        self._graph = CompiledGraph(exported, dtype)

    def forward(self, pixels: Tensor) -> Features:
        """Embed pixels [B, 3, H, W]. The tokens are the embeddings of the grid's cells."""
        size = graphs.IMAGES_PER_PASS
        blank_images = -len(pixels) % size  # to fill the last pass
        padded = F.pad(pixels.float(), [0] * 7 + [blank_images])
        outputs = self._graph.map([part] for part in padded.split(size))
        return Features(*(output[: len(pixels)] for output in outputs))

    pooled_and_cells = forward

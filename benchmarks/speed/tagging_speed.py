"""The tagger's cost against its peers in the same run, with 3,334 tags.

python -m benchmarks.speed.tagging_speed [--batch 8] [--repeats 3]

The features, texts and pixels are random, which changes no cost. A time is the best of its repeats.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.index import embed_texts
from lightning_app.embedding.regions import RegionEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.text import TextEncoder
from lightning_app.hyperbolic.losses import asymmetric_loss
from lightning_app.modules.tagger import HyperbolicTaggerModule
from lightning_app.tagging.hitag.heads import DecoderHead, Queries
from lightning_app.tagging.hitag.model import ENTAILMENT, HiTagModel, TagTexts, Targets
from lightning_app.tagging.zero_shot.tagger import ZeroShotTagger
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.tree import Tag, Tree

TAGS, VIEWS, WIDTH = 3334, 50, 768


def units(*shape: int) -> Tensor:
    return F.normalize(torch.randn(*shape, WIDTH), dim=-1)


def seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def step_cost(model: nn.Module, loss: Callable[[], Tensor], repeats: int) -> tuple[float, float]:
    """A training step's seconds, and the megabytes that it keeps for the backward pass."""
    optimizer, kept = torch.optim.AdamW(model.parameters()), {}

    def keep(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    def step() -> None:
        kept.clear()
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            value = loss()
        optimizer.zero_grad()
        value.backward()
        optimizer.step()

    return seconds(step, repeats), sum(kept.values()) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    batch, repeats, defaults = options.batch, options.repeats, HyperbolicTaggerModule()
    torch.manual_seed(0)
    tree = Tree(Tag(f"tag {index}", index // 3 - 1) for index in range(TAGS))
    edges = torch.tensor([tree.parents[3:], list(range(3, TAGS))])
    background = units(len(defaults.background))
    texts = TagTexts(units(TAGS, 2), torch.ones(TAGS, 2).bool(), background, edges)
    views, true = units(batch, VIEWS), tree.close(torch.rand(batch, TAGS) < 5 / TAGS)
    targets = Targets(true, torch.ones(batch).bool(), units(batch), torch.arange(batch))
    tagger = HiTagModel(TAGS, WIDTH)
    decoder = DecoderHead(WIDTH)

    def ours() -> Tensor:
        terms = tagger.losses(views, texts, targets, ["tag", "caption", *ENTAILMENT])
        return torch.stack([part.sum() for part in terms.values()]).sum()

    def theirs() -> Tensor:
        logits = decoder(views, Queries.shared(texts.descriptions[:, 0]), background)
        return asymmetric_loss(logits, true, 7).sum()

    fast, small = step_cost(tagger, ours, repeats)
    slow, large = step_cost(decoder, theirs, repeats)
    print("| work | ours | peer | ratio |\n|---|---|---|---|")
    print(f"| a head's step | {fast:.2f} s | {slow:.1f} s | {slow / fast:.0f}× faster |")
    print(f"| its saved tensors | {small:.0f} MB | {large:.0f} MB | 1/{large / small:.0f} |")

    model, cpu = defaults.architecture.vision_language, Runtime.create(torch.device("cpu"))
    plain, regions = ImageEncoder(model, cpu), RegionEncoder(model, cpu)
    pixels = torch.randn(4, 3, 224, 224).to(cpu.dtype)
    scorer = ZeroShotTagger(default_tree(), partial(embed_texts, TextEncoder(model, cpu)))
    with torch.no_grad():
        alone = seconds(lambda: plain.forward(pixels), 3 * repeats) / len(pixels)
        tagging = seconds(lambda: scorer(regions.forward(pixels)[0]), 3 * repeats) / len(pixels)
    print(
        f"| tagging an image | {tagging:.3f} s | {alone:.3f} s | {tagging / alone:.2f}× the time |"
    )


if __name__ == "__main__":
    main()

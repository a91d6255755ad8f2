"""Measure what GCD's fine-tuning adds to the ACC of semi-supervised k-means on DINOv2-small.

    python -m benchmarks.papers.gcd_tuning DATA

It follows gcd.yaml's recipe, but runs the frozen blocks only once, on four crops of each image.
These sets have too few labels for gcd.yaml to validate. `validated` is `keep_best: true`.
"""

import argparse
import copy
import math
from itertools import product

import pandas as pd
import torch
import torch.nn.functional as F

from benchmarks.common import add_data
from lightning_app.data.labels import gcd_split
from lightning_app.data.sources import open_source
from lightning_app.discovery.paper.contrastive import gcd_losses
from lightning_app.discovery.paper.held_out import HeldOut, Retrieval
from lightning_app.metrics.clustering import clustering_accuracy
from lightning_app.modules.gcd import GCDModule, TwoViews
from lightning_app.vectors.kmeans import UNLABELLED, kmeans

SETS = "leaves", "actions", "textures", "aerial", "defects", "groceries"
EPOCHS, BATCH_SIZE, CROPS, SEEDS = 30, 128, 4, 3


class CachedImages:
    """The last block's input for each image's plain view, and then for its crops."""

    @torch.no_grad()
    def __init__(self, module, samples):
        self.keys, self.truth = [it.key for it in samples], [it.label for it in samples]
        self.final_norm, inputs = module.backbone.tower.layernorm, []
        hook = module.block.register_forward_pre_hook(lambda _, args: inputs.append(args[0]))
        tokens, class_tokens = [], []
        for sample in samples:
            crops = TwoViews(module.preprocess, {})([sample] * (CROPS // 2))[0].flatten(0, 1)
            pixels = torch.cat([module.preprocess(sample.decode(384))[None], crops])
            with torch.autocast("cpu", torch.bfloat16):
                module.backbone(pixels)
            own = inputs.pop().float()
            tokens.append(F.layer_norm(own, own.shape[-1:], eps=module.block.norm1.eps).bfloat16())
            class_tokens.append(own[:, 0].clone())
        hook.remove()
        self.tokens, self.class_tokens = torch.cat(tokens), torch.cat(class_tokens)

    def features(self, block, rows, views=0):
        """Run the block for the class token alone, which is all that the features depend on."""
        rows = (rows[:, None] * (CROPS + 1) + views).flatten()
        tokens, own = self.tokens.index_select(0, rows), self.class_tokens[rows]
        attention, norm = block.attention, block.norm1
        heads = attention.num_attention_heads, attention.head_dim
        keys, values = (
            it.weight.unflatten(0, heads) for it in (attention.k_proj, attention.v_proj)
        )
        query = attention.q_proj(norm(own)).unflatten(1, heads) * attention.scaling
        query = torch.einsum("bhd,hdc->bhc", query, keys) * norm.weight
        weights = (query.bfloat16() @ tokens.mT).float().softmax(-1)
        mixed = (weights.bfloat16() @ tokens).float() * norm.weight + norm.bias
        attended = torch.einsum("bhc,hdc->bhd", mixed, values).flatten(1) + attention.v_proj.bias
        own = own + block.layer_scale1(attention.o_proj(attended))
        return self.final_norm(own + block.layer_scale2(block.mlp(block.norm2(own))))

    def classes(self, labels):
        names = sorted(set(labels.values()))
        return torch.tensor(
            [names.index(labels[k]) if k in labels else UNLABELLED for k in self.keys]
        )


def epochs(module, images, rows, classes, rate):
    """Train copies of the block and the head on some rows, and yield the block after each epoch."""
    block, head = copy.deepcopy(module.block), copy.deepcopy(module.head)
    parameters, steps = [*block.parameters(), *head.parameters()], math.ceil(len(rows) / BATCH_SIZE)
    optimizer = torch.optim.SGD(parameters, rate, momentum=0.9, weight_decay=5e-5)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * steps, rate / 1000)
    weight = module.hparams["supervised_weight"]
    for _ in range(EPOCHS):
        for batch in rows[torch.randperm(len(rows))].chunk(steps):
            views = torch.rand(len(batch), CROPS).argsort(1)[:, :2] + 1
            features = images.features(block, batch, views)
            with torch.autocast("cpu", torch.bfloat16):
                projections = head(features).unflatten(0, (-1, 2))
            info_nce, sup_con = gcd_losses(projections, classes[batch])
            optimizer.zero_grad()
            ((1 - weight) * info_nce + weight * sup_con).backward()
            optimizer.step()
            schedule.step()
        yield block


def kept_block(module, images, labels, rate, seed):
    """Train without the held-out images, and choose a model as `KeepBest` does."""
    held_out = HeldOut.split(labels, seed)
    if not held_out.is_enough:
        return module.block
    held_classes = images.classes(held_out.labels)
    held, rows = (torch.where(it)[0] for it in (held_classes >= 0, held_classes < 0))
    is_new = torch.tensor([held_out.labels[images.keys[row]] in held_out.new for row in held])

    @torch.no_grad()
    def score(block):
        return Retrieval.of(images.features(block, held), held_classes[held], is_new)

    kept, classes = module.block, images.classes(held_out.training_labels(labels))
    start = best = score(kept)
    for block in epochs(module, images, rows, classes, rate):
        if (own := score(block)).is_gain_over(start) and own.mean >= best.mean:
            kept, best = copy.deepcopy(block), own
    return kept


@torch.no_grad()
def accuracy(block, images, classes):
    """Return the ACC on the unlabelled images, as a percentage and a mean of three clusterings."""
    true = images.classes(dict(zip(images.keys, images.truth, strict=True)))
    points = F.normalize(images.features(block, torch.arange(len(true))))
    k, rows, scores = int(true.max()) + 1, classes == UNLABELLED, []
    for seed in range(3):
        clusters = kmeans(points, k, seed, classes).assignments
        table = torch.bincount(clusters[rows] * k + true[rows], minlength=k * k).view(k, k)
        scores.append(100 * clustering_accuracy(table).item())
    return sum(scores) / len(scores)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data(parser, SETS)
    parser.add_argument("--rates", type=float, nargs="+", default=[0.001, 0.1])
    options, results = parser.parse_args(), []
    torch.manual_seed(0)
    module = GCDModule()
    for name in options.sets:
        torch.manual_seed(0)
        images = CachedImages(module, list(open_source(str(options.data / name)).read()))
        for seed, rate in product(range(SEEDS), options.rates):
            torch.manual_seed(seed)
            labels = gcd_split(dict(zip(images.keys, images.truth, strict=True)), seed)
            classes = images.classes(labels)
            *_, last = epochs(module, images, torch.arange(len(classes)), classes, rate)
            kept = kept_block(module, images, labels, rate, seed)
            blocks = {"pretrained": module.block, "gcd.yaml": last, "validated": kept}
            scores = {title: accuracy(it, images, classes) for title, it in blocks.items()}
            results.append({"rate": rate, "set": name} | scores)
            print(results[-1], flush=True)
    print(pd.DataFrame(results).groupby(["rate", "set"], sort=False).mean().round(1))


if __name__ == "__main__":
    main()

"""Does hyperbolic space help where a hierarchy should matter? `hierarchy_task` has the task.

python -m benchmarks.papers.hierarchy DATA [--seeds 3] [--out runs/benchmarks/hierarchy]

DATA holds dogs/, mini-imagenet/, coco-train/ and coco-val/. Each row is the product's own model and
losses, trained from embeddings in memory. Every row gets the same number of trials, and the best
validation mAP chooses among them. Each run's threshold is the one with the best validation Jaccard.
The figures are from the test images. Finished runs are kept in --out: delete it to measure again.
"""

import argparse
import json
import math
from collections.abc import Callable
from functools import cache, lru_cache, partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.common import add_data
from benchmarks.papers.hierarchy_task import Images, Task, load_task
from lightning_app.data.tags import below_most_specific, most_specific
from lightning_app.embedding.runtime import Runtime
from lightning_app.files import write_atomic
from lightning_app.metrics import tree as tree_metrics
from lightning_app.metrics.average_precision import average_precision
from lightning_app.modules.tagger_settings import TaggerSettings
from lightning_app.tagging.checkpoint import Architecture, TrainedTagger
from lightning_app.tagging.encoders import TaggerEncoders
from lightning_app.tagging.few_shot import Prototypes
from lightning_app.tagging.hitag.model import Targets
from lightning_app.tagging.hitag.training import reduce_losses, unknown_tags
from lightning_app.tagging.scoring import Scorer
from lightning_app.taxonomy.tree import Tree
from lightning_app.taxonomy.words.descriptions import background_names

Score = Callable[[Tensor], Tensor]  # from views [B, V, D] to probabilities [B, T]

BASELINE = "Euclidean distance"
MODELS = {  # the geometry, the head, and whether it has entailment losses
    BASELINE: ("euclidean", "distance", False),
    "Lorentz distance": ("hyperbolic", "distance", False),
    "+ entailment losses": ("hyperbolic", "distance", True),
    "+ cones in the score": ("hyperbolic", "cone", True),
}
FULL_WIDTH = {
    "Euclidean, grounded": ("euclidean", "grounded", False),
    "hyperbolic with entailment, grounded": ("hyperbolic", "grounded", True),
}
BATCH_SIZE, EPOCHS = 64, 20
COLUMNS = {"mAP": 1, "unseen mAP": 1, "TED": 2, "Jaccard": 1, "P_H": 1, "R_H": 1, "severity": 2}


def train(task, encoders, architecture, settings, seed) -> Score:
    """Train as `fit --model.partial_labels true` does."""
    torch.manual_seed(seed)
    images, tree, texts = task.training(seed)[0], task.tree, encoders.embed_tree(task.tree)
    trained = TrainedTagger(architecture, tree, background_names(), texts.width, None)
    tagger, epochs = trained.tagger, settings["epochs"]
    tagger.initialise_projections(texts)
    weight, decay = settings["entailment_weight"], 0.2 ** (1 / epochs)
    recipe = TaggerSettings(
        entailment_weight=weight, learning_rate=settings["rate"], rate_decay=decay
    )
    losses = ["tag", "tag_image", "parent_child"] if weight else ["tag"]
    optimizer, steps = recipe.optimizer(trained, True), math.ceil(len(images.true) / BATCH_SIZE)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: recipe.rate_factor(n, steps))
    grounded = architecture.head == "grounded"
    views = (images.views if grounded else images.views[:, :1]).float()
    tagger.trained |= images.true.any(0)
    unknown = unknown_tags(tree, images.true, tagger.trained)
    for _ in range(epochs):
        for rows in torch.randperm(len(views)).tensor_split(steps):
            tagged, captions = torch.ones(len(rows)).bool(), torch.full([len(rows)], -1)
            targets = Targets(images.true[rows], tagged, torch.zeros(0), captions, unknown[rows])
            terms = reduce_losses(tagger.losses(views[rows], texts, targets, losses))
            optimizer.zero_grad()
            recipe.total_loss(terms, trained).backward()
            optimizer.step()
            schedule.step()
    tagger.requires_grad_(False)
    if grounded:  # As in `tag`, the unseen leaves get their untrained scores.
        return Scorer(tree, encoders.embed_tree, encoders.encode, tagger, tree)
    descriptions = tagger.embed_descriptions(texts)
    return lambda views: tree.subtree_max(tagger(views, texts, descriptions))


def class_means(task, encoders, seed) -> Score:
    images, tree = task.training(seed)[0], task.tree
    untrained = Scorer(tree, encoders.embed_tree, encoders.encode)(images.views.float())
    whole, specific = images.views[:, 0].float(), most_specific(tree, images.true)
    prototypes = Prototypes.fit(whole, specific, untrained, whole[:0])[0]
    return Scorer(tree, encoders.embed_tree, encoders.encode, None, tree, True, prototypes)


@lru_cache(maxsize=2)
def scores_of(task: Task, score: Score, images: Images) -> Tensor:
    """COCO's `dog` has no breed, so the tags below a label are ignored."""
    scores = torch.cat([score(views.float()) for views in images.views.split(32)])
    return scores.masked_fill(below_most_specific(task.tree, images.true), -1)


def mistake_severity(tree: Tree, predicted: Tensor, true: Tensor) -> Tensor:
    """Count the levels [B] from each true tag up to its lowest ancestor above the predicted one.

    It takes one tag's index [B] for each image. A sibling costs 1, and the true tag itself or a
    descendant 0.
    """
    predicted, true = (tree.close(F.one_hot(it, len(tree)).bool()) for it in (predicted, true))
    return (true & ~predicted).sum(-1).float()


def figures(task: Task, score: Score, seed: int, on_test: bool) -> dict[str, float]:
    tree, scores, true = task.tree, scores_of(task, score, task.validation), task.validation.true
    if not on_test:
        return {"mAP": 100 * average_precision(scores, true).nanmean().item()}
    threshold = max(
        torch.linspace(-4, 4, 17).sigmoid(),
        key=lambda it: tree_metrics.tree_jaccard(tree, scores >= it, true).mean(),
    )
    scores, true, leaves = scores_of(task, score, task.test), task.test.true, task.leaves
    precisions, predicted = average_precision(scores, true), scores >= threshold
    single = task.test.single & true[:, leaves].any(1)
    best, own = (
        torch.tensor(leaves)[it[single][:, leaves].argmax(1)] for it in (scores, +1 * true)
    )
    found = {
        "mAP": 100 * precisions.nanmean(),
        "unseen mAP": 100 * precisions[task.training(seed)[1]].nanmean(),
        "TED": tree_metrics.tree_edit_distance(tree, predicted, true).mean(),
        "Jaccard": 100 * tree_metrics.tree_jaccard(tree, predicted, true).mean(),
        "P_H": 100 * tree_metrics.hierarchical_precision(tree, predicted, true).mean(),
        "R_H": 100 * tree_metrics.hierarchical_recall(tree, predicted, true).mean(),
        "severity": mistake_severity(tree, best, own)[best != own].mean(),
    }
    return {name: value.item() for name, value in found.items()}


def trials(head: str, entails: bool) -> list[dict[str, float]]:
    """Equally many settings for each row. Entailment losses need their weight tuned too."""
    if head == "grounded":
        grid = [(4, 0.001, 10 * entails)]  # as in hitag.yaml
    elif entails:
        grid = [(EPOCHS, 0.004, weight) for weight in (10, 100)]
    else:
        grid = [(EPOCHS, rate, 0) for rate in (0.004, 0.008)]
    return [dict(zip(("epochs", "rate", "entailment_weight"), it, strict=True)) for it in grid]


def print_row(name: str, runs: Tensor) -> None:
    """Print the mean and the standard deviation over the seeds of figures [seeds, figures]."""
    pairs = zip(runs.mean(0), runs.std(0), COLUMNS.values(), strict=True)
    cells = (f"{mean:.{digits}f} ± {spread:.{digits}f}" for mean, spread, digits in pairs)
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data(parser)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--dimensions", type=int, nargs="*", default=[8, 16, 32, 64])
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/hierarchy"))
    options = parser.parse_args()
    runtime, seeds = Runtime.create(torch.device("cpu")), range(options.seeds)
    encoders = TaggerEncoders(Architecture(), background_names(), runtime)
    task, file = load_task(options.data, encoders), options.out / "runs.json"
    done = json.loads(file.read_text()) if file.exists() else {}

    def measure(name: str, seed: int, on_test: bool, make: Callable[[], Score]) -> list[float]:
        if (key := f"{name}, seed {seed}, {'test' if on_test else 'validation'}") not in done:
            done[key] = figures(task, make(), seed, on_test)
            write_atomic(file, json.dumps(done, indent=1))
        return list(done[key].values())

    def tuned(name: str, model: tuple, dimensions: int | None) -> Tensor:
        geometry, head, entails = model
        architecture = Architecture(geometry=geometry, head=head, dimensions=dimensions)

        @cache
        def trained(trial: int, seed: int) -> Score:
            return train(task, encoders, architecture, grid[trial], seed)

        def run(trial: int, seed: int, on_test: bool) -> list[float]:
            label = f"{name}, {dimensions} dimensions, {grid[trial]}"
            return measure(label, seed, on_test, partial(trained, trial, seed))

        grid = trials(head, entails)
        best = max(range(len(grid)), key=lambda it: grid[1:] and run(it, 0, False))
        return torch.tensor([run(best, seed, True) for seed in seeds])

    sizes = (len(it.true) for it in (task.training(0)[0], task.validation, task.test))
    print(f"{task.tree} and {len(task.leaves)} leaves.")
    print("{} training, {} validation and {} test images.\n".format(*sizes))
    print(f"| | {' | '.join(COLUMNS)} |\n|{'---|' * (len(COLUMNS) + 1)}")
    for dimensions in options.dimensions:
        rows = {name: tuned(name, model, dimensions) for name, model in MODELS.items()}
        for name, runs in rows.items():
            print_row(f"{dimensions}: {name}", runs)
        for name in list(rows)[1:]:
            print_row(f"{dimensions}: {name}, less Euclidean", rows[name] - rows[BASELINE])
    untrained = Scorer(task.tree, encoders.embed_tree, encoders.encode)

    def print_untuned(name: str, make: Callable[[int], Score]) -> None:
        print_row(name, torch.tensor([measure(name, it, True, partial(make, it)) for it in seeds]))

    print_untuned("untrained", lambda _: untrained)
    for name, model in FULL_WIDTH.items():
        print_row(name, tuned(name, model, None))
    print_untuned("class means", partial(class_means, task, encoders))


if __name__ == "__main__":
    main()

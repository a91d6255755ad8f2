"""HiTag's ablation on COCO, the share of children inside their parents' cones, and a picture.

python -m benchmarks.papers.tagging_ablation DATA [--seeds 3] [--out runs/benchmarks/ablation]

COCO's tags are a plain list, so they get their ancestors from the default tree. A run that has its
metrics.json is not repeated: delete the folder to measure again.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import torch
import torch.nn.functional as F

from benchmarks.common import add_data
from benchmarks.quality.tagging import fit, imagetaxa
from lightning_app.embedding.hub import DEFAULT_VISION_LANGUAGE
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.text import TextEncoder
from lightning_app.hyperbolic import cones, lorentz
from lightning_app.modules.tagger import HyperbolicTaggerModule
from lightning_app.tagging.hitag.model import ENTAILMENT, HiTagModel, TagTexts, mean_description
from lightning_app.tagging.scoring import embed_tree
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.tree import Tree
from lightning_app.taxonomy.tree_files import read_tree, write_tree

SENSES = {"mouse": "computer mouse", "sports ball": "ball", "wine glass": "wineglass"}
LATEST = ["--model.keep_best=false", "--data.held_out=0"]  # the last epoch, on all the images
ROWS = {"Euclidean": ["--model.geometry=euclidean"]} | {
    name: [f"--model.losses=[{','.join(['tag', 'caption', *ENTAILMENT[:count]])}]"]
    for count, name in enumerate(["hyperbolic", *(f"+ {loss}" for loss in ENTAILMENT)])
}


def coco_tree(names: list[str]) -> Tree:
    tree = default_tree()
    places = {tree.find(SENSES.get(name, name)): (name,) for name in names}
    tags = (replace(tag, aliases=places.get(index, ())) for index, tag in enumerate(tree.tags))
    return Tree(tags).restricted_to(places)


def embed_tags(tagger: HiTagModel, texts: TagTexts) -> torch.Tensor:
    return mean_description(tagger.embed_descriptions(texts), texts.present)


def entails(u: torch.Tensor, v: torch.Tensor, k: torch.Tensor) -> torch.Tensor:
    """Whether each tangent of `v` is inside the cone of `u`."""
    return cones.exterior_angle(u, v, k) <= cones.half_aperture(u, k)


def to_poincare(x: torch.Tensor, k: torch.Tensor) -> torch.Tensor:
    """Convert points to coordinates in the Poincaré ball of radius 1."""
    return x / (lorentz.time_part(x, k) + k.rsqrt())[..., None]


def inside(tagger: HiTagModel, texts: TagTexts) -> float:
    """The percentage of parent-child pairs whose child lies inside the parent's cone."""
    parents, children = embed_tags(tagger, texts)[texts.edges]
    return 100 * entails(parents, children, tagger.curvature()).float().mean().item()


@torch.no_grad()
def draw(taggers: dict[str, HiTagModel], texts: TagTexts, tree: Tree, path: Path) -> None:
    """Each tag keeps its distance from the origin. Its angle is from the directions' PCA."""
    figure, panels = plt.subplots(1, len(taggers), figsize=(13, 6.8), layout="constrained")
    for panel, (title, tagger) in zip(panels, taggers.items(), strict=True):
        tags, k = embed_tags(tagger, texts), tagger.curvature()
        directions = F.normalize(tags) - F.normalize(tags).mean(0)
        plane = F.normalize(directions @ torch.linalg.svd(directions).Vh[:2].T)
        points = to_poincare(lorentz.exp_map(plane * tags.norm(dim=1)[:, None], k), k)
        held = entails(*tags[texts.edges], k)
        for edge, is_inside in zip(texts.edges.T, held, strict=True):
            panel.plot(*points[edge].T, color="0.7" if is_inside else "salmon", linewidth=0.6)
        dots = panel.scatter(*points.T, c=[depth + 1 for depth in tree.depths], s=14, zorder=2)
        reach = points.norm(dim=1).max().item()
        written: list[torch.Tensor] = []
        for index in points.norm(dim=1).argsort(descending=True).tolist():
            place = points[index] / reach / torch.tensor([0.26, 0.05])
            if all((place - other).abs().max() > 1 for other in written):
                written.append(place)
                panel.annotate(f" {tree.names[index]}", points[index].tolist(), fontsize=7)
        panel.add_patch(plt.Circle((0, 0), 1.15 * reach, fill=False, color="0.4", linestyle=":"))
        panel.set(title=f"{title}: the disc out to radius {1.15 * reach:.2f}", aspect="equal")
        panel.axis("off")
    figure.colorbar(dots, label="level", shrink=0.5)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data(parser)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/ablation"))
    options = parser.parse_args()
    data, out = options.data, options.out
    tree = coco_tree(read_tree(data / "coco-tags.txt").names)
    write_tree(tree, out / "tree.json")
    encoder = TextEncoder(DEFAULT_VISION_LANGUAGE, Runtime.create(torch.device("cpu")))
    texts = embed_tree(tree, [], encoder)
    untrained = HiTagModel(len(tree), texts.descriptions.shape[-1])

    def scored(folder: Path, *settings: str) -> list[float]:
        if not (folder / "metrics.json").exists():
            images = f"--data.images={data / 'coco-val'}"
            imagetaxa("test", "--config=tag.yaml", images, f"--out={folder}", *settings)
        metrics = json.loads((folder / "metrics.json").read_text())
        return [value * (1 if name == "TED" else 100) for name, value in metrics.items()]

    print(f"{tree}, {texts.edges.shape[1]} parent-child pairs\n")
    print("| | mAP | TED | Jaccard | P_H | R_H | inside their cone |\n|" + "---|" * 7)
    figures = scored(out / "untrained", f"--model.tree={out / 'tree.json'}")
    cells = (f"{figure:.2f}" for figure in [*figures, inside(untrained, texts)])
    print(f"| untrained | {' | '.join(cells)} |", flush=True)
    for number, (name, settings) in enumerate(ROWS.items()):
        runs = []
        for seed in range(options.seeds):
            run = out / f"row{number}-seed{seed}"
            if not (run / "test/metrics.json").exists():
                fit(data, out / "tree.json", run, f"--seed_everything={seed}", *LATEST, *settings)
            tagger = HyperbolicTaggerModule.load_from_checkpoint(run / "last.ckpt", "cpu").tagger
            figures = scored(run / "test", f"--ckpt_path={run / 'last.ckpt'}")
            runs.append([*figures, inside(tagger, texts)])
        spreads, means = torch.std_mean(torch.tensor(runs), dim=0)
        cells = [f"{mean:.2f} ± {spread:.2f}" for mean, spread in zip(means, spreads, strict=True)]
        if tagger.geometry == "euclidean":
            cells[-1] = "no cones"
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    draw({"Before training": untrained, "After": tagger}, texts, tree, out / "disc.png")
    print(f"\nThe picture is {out / 'disc.png'}")


if __name__ == "__main__":
    main()

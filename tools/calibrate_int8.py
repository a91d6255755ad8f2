"""Write the int8 calibrations of the default models' towers.

The images are scikit-image's sample photos. The texts are prompts of WordNet's nouns.
"""

import random
from collections import defaultdict
from importlib.resources import files
from itertools import product

import torch
import torch.nn.functional as F
from safetensors.torch import save
from torch import Tensor

from lightning_app.data.images import Sample
from lightning_app.embedding.compiled import graphs
from lightning_app.embedding.compiled.layers import MAX_CODE, GraphBuilder, Linear, Node
from lightning_app.embedding.compiled.library import ov
from lightning_app.embedding.compiled.tower import CompiledGraph
from lightning_app.embedding.defaults import DEFAULT_SELF_SUPERVISED, DEFAULT_VISION_LANGUAGE
from lightning_app.embedding.hub import Pretrained, find_model
from lightning_app.embedding.preprocess import Preprocess
from lightning_app.embedding.text_tower import StreamedTextTower
from lightning_app.embedding.weights import calibration_path
from lightning_app.files import write_atomic
from lightning_app.taxonomy.wordnet import wordnet
from lightning_app.taxonomy.words.vocabulary import prompt

SCENES = ["astronaut.png", "camera.png", "chelsea.png", "coffee.png", "motorcycle_left.png"]
SCENES += ["rocket.jpg"]
OTHERS = ["brick.png", "clock_motion.png", "coins.png", "color.png", "grass.png", "horse.png"]
OTHERS += ["hubble_deep_field.jpg", "ihc.png", "logo.png", "page.png", "retina.jpg"]

HEADROOM = 1.25  # A range is this much wider than the calibration's inputs.
OUTLIER = 6  # A neuron stays in floating point if its effect is this many times the median.
GELU_MINIMUM = -0.17
# A neuron may be silent on the calibration's inputs and fire on others. So each gets at least the
# range of this quantile of its layer's neurons.
NEURON_QUANTILE = 0.98
BALANCED_SHARE = 0.9  # of the channels, that get the step which balances the two kinds of error
EXTRA_POSITIONS = 3  # that an average layer of a draft computes, beyond the text's length
DRAFT_EXAMPLES = 16  # of each length


class Recorder(GraphBuilder):
    """Runs a tower in float32, and gives the inputs of its layers' parts."""

    def __init__(self, pretrained: Pretrained, tower: str) -> None:
        super().__init__(pretrained, tower, is_exact=True)
        self.nodes: dict[str, Node] = {}
        self.weights: dict[str, Tensor] = {}
        graph = (graphs.siglip_text if tower == "text" else graphs.image_tower)(self)
        recording = ov.Model(list(self.nodes.values()), graph.get_parameters())
        recording.reshape([-1, *list(graph.input().partial_shape)[1:]])
        self.graph = CompiledGraph(recording, torch.float32)

    def project(self, x: Node, name: str, *linears: Linear) -> list[Node]:
        self.nodes[name], self.weights[name] = x, torch.cat([it.weight for it in linears])
        outputs = super().project(x, name, *linears)
        if name.endswith(".out"):
            self.nodes[name.replace("out", "attended")] = outputs[0]
        return outputs

    def select_tokens(self, index: int, *nodes: Node) -> list[Node]:
        names = (f"{index}.{part}" for part in ("x", "query", "key", "value"))
        self.nodes.update(zip(names, nodes, strict=True))
        return list(nodes)

    def __call__(self, inputs: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.nodes, self.graph(inputs), strict=True))


def calibrate(recorder: Recorder, inputs: Tensor) -> dict[str, Tensor]:
    """Return the ranges of a tower's linear layers, from varied inputs of its graph."""
    moments = defaultdict(list)
    for recorded in map(recorder, inputs.split(1)):
        for name in recorder.weights:
            x = recorded[name][0]
            moments[name].append(torch.stack([x.mean(0), x.square().mean(0), *x.aminmax(dim=0)]))
    calibration: dict[str, Tensor] = {}
    for name, weight in recorder.weights.items():
        calibration |= choose_ranges(name, torch.stack(moments[name]), weight)
    return calibration


def choose_ranges(name: str, moments: Tensor, weight: Tensor) -> dict[str, Tensor]:
    """Return a linear layer's entries of a calibration, from its inputs' moments [N, 4, inputs]."""
    mean, square = moments[:, :2].mean(0)
    low, high = moments[:, 2].amin(0), moments[:, 3].amax(0)
    weight_size = weight.square().mean(0).sqrt().clamp(min=1e-6)
    effect = (high - low) * weight_size
    low, high = mean + HEADROOM * (low - mean), mean + HEADROOM * (high - mean)
    if after_gelu := name.endswith("fc2"):
        high = high.clamp(min=high.quantile(NEURON_QUANTILE))

    # A coarser step loses more of the input, and a finer one more of the weights' precision.
    spread = (square - mean**2).clamp(min=0).sqrt()
    balanced = (_floored(spread) / weight_size).sqrt()
    least = _floored(high - low) / MAX_CODE
    step = least.maximum(balanced * (least / balanced).quantile(BALANCED_SHARE))
    if not after_gelu:
        return {name: torch.stack([mean, (low + high - MAX_CODE * step) / 2, step])}
    low = (GELU_MINIMUM / least).floor() * least  # Zero, the commonest value, has its own code.
    outliers = (effect > OUTLIER * effect.median()).nonzero()[:, 0]
    return {name: torch.stack([mean, low, least]), name.replace("fc2", "outliers"): outliers}


def _floored(sizes: Tensor) -> Tensor:
    return sizes.clamp(min=max(0.2 * float(sizes.median()), 1e-6))


def choose_depths(recorder: Recorder, examples: Tensor, length: int) -> Tensor:
    """Return how many layers [T] a draft gives each position to, for texts of `length` tokens.

    A layer's flow [T, T] is the share of a position's variation between the `examples` [N, T, C]
    that it reads from each other position. The outputs that most affect the result are computed.
    """
    recorded, heads = recorder(examples), recorder.config["num_attention_heads"]
    influences = [torch.eye(examples.shape[1])[-1]]
    for index in range(recorder.config["num_hidden_layers"] - 1, 0, -1):
        x, attended = recorded[f"{index}.x"], recorded[f"{index}.attended"]
        query, key, value = (
            recorded[f"{index}.{part}"].unflatten(2, (heads, -1)).transpose(1, 2)
            for part in ("query", "key", "value")
        )
        weights = (query @ key.mT / key.shape[3] ** 0.5).softmax(3)
        share = attended.var(0).sum(1) / (x + attended).var(0).sum(1).clamp(min=1e-12)
        read = torch.einsum("nhst,nht->st", weights**2, (value - value.mean(0)).square().sum(3))
        flow = share.clamp(max=1)[:, None] * F.normalize(read, p=1)
        influences.insert(0, influences[0] + influences[0] @ flow)
    influence = torch.stack(influences)  # It falls from layer to layer, so the sets are nested.
    count = min((length + EXTRA_POSITIONS) * len(influence), influence.numel())
    outputs = (influence >= influence.flatten().topk(count).values[-1].clamp(1e-12, 1)).sum(0)
    # Other texts may differ where the examples agree, so the first layer reads every word.
    return outputs + ((outputs > 0) | (torch.arange(len(outputs)) < length))


def write_image_calibration(pretrained: Pretrained, pixels: Tensor) -> None:
    calibration = calibrate(Recorder(pretrained, "image"), pixels)
    write_atomic(calibration_path(pretrained, "image"), save(calibration))


def write_text_calibration(pretrained: Pretrained, names: list[str]) -> None:
    """Calibrate on prompts of every length, which are made of random `names`."""
    tower, recorder = StreamedTextTower(pretrained, torch.float32), Recorder(pretrained, "text")
    words = tower.embed_words
    positions, choose = words([""]).shape[1], random.Random(0)
    by_length = defaultdict(list)
    for count, _ in product(range(1, positions // 2), range(500)):  # Fewer names come first.
        text = prompt(" ".join(choose.sample(names, count)))
        by_length[len(tower.tokenize(text))].append(text)
    # A length that has no examples gets all layers for all positions.
    depths = torch.full([positions, positions], recorder.config["num_hidden_layers"] + 1)
    for length, texts in by_length.items():
        if len(texts) >= DRAFT_EXAMPLES:
            depths[length - 1] = choose_depths(recorder, words(texts[:DRAFT_EXAMPLES]), length)
    typical = [*map(prompt, choose.sample(names, 100)), *(it[0] for it in by_length.values())]
    calibration = calibrate(recorder, words(typical)) | {"depths": depths.byte()}
    write_atomic(calibration_path(pretrained, "text"), save(calibration))


def main() -> None:
    folder = files("skimage") / "data"
    photos = [Sample(name, (folder / name).read_bytes()).decode() for name in SCENES + OTHERS]
    for scene in photos[: len(SCENES)]:  # Two details of each, so that scenes are the majority.
        width, height = scene.size
        photos.append(scene.crop((width // 5, 0, width * 3 // 4, height * 3 // 5)))
        photos.append(scene.crop((width // 3, height // 3, width, height)))
    siglip, dinov2 = map(find_model, (DEFAULT_VISION_LANGUAGE, DEFAULT_SELF_SUPERVISED))
    for model in (siglip, dinov2):
        write_image_calibration(model, torch.stack(list(map(Preprocess(model), photos))))
    write_text_calibration(siglip, sorted(wordnet().all_lemma_names("n")))


if __name__ == "__main__":
    main()

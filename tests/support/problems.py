"""Discovery problems on synthetic embeddings, where the right answer is known."""

import torch
import torch.nn.functional as F

from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.method import find_method, solve
from lightning_app.discovery.options import Options, PaperOptions
from lightning_app.discovery.problem import Lexicon, Problem
from lightning_app.strings import Strings
from lightning_app.taxonomy.words.vocabulary import Candidate
from lightning_app.vectors.kmeans import UNLABELLED
from lightning_app.vectors.rows import UnitRows

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]


def synthetic_problem(sizes, known=0, seed=0, noise=0.6, device="cpu"):
    """Return a problem and its true classes. The images of class c are near name c, one of 60.

    Half of the images in each of the first `known` classes are labelled.
    """
    generator = torch.Generator().manual_seed(seed)
    truth = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))

    def draw(count):
        return F.normalize(torch.randn(count, 96, generator=generator))

    names, centres = draw(60), draw(60)
    images, features = (F.normalize(x[truth] + noise * draw(len(truth))) for x in (names, centres))
    labels = truth.where((truth < known) & (torch.arange(len(truth)) % 2 == 0), UNLABELLED)
    lexicon = Lexicon(
        [Candidate(f"name {i}") for i in range(60)],
        names.to(device),
        lambda texts: names[[int(text.split()[1]) for text in texts]],
        is_users=False,
    )
    views = UnitRows(images.to(device)), UnitRows(features.to(device))
    return Problem(*views, labels.to(device), lexicon), truth


def numbered_images(embeddings, features):
    """Wrap embeddings. A row's number is its key and its picture."""
    keys = Strings(map(str, range(len(embeddings))))
    return EmbeddedImages(keys, Strings([""] * len(keys)), embeddings, features, keys)


def run(problem, method="default", k=None, granularity="normal", **options):
    """Run a method, and return each image's name as an index into the vocabulary."""
    found = solve(problem, find_method(method), Options(k, granularity, 0, PaperOptions(**options)))
    assert len(found.names.unique()) == len(found.names)
    assert 0 <= found.scores.min() <= found.scores.max() <= 1
    return found.names[found.assignments].cpu()

"""Finding labels that are probably wrong, by comparing each image with the other labelled images.

Each image gets three kinds of evidence for its own class and for its likeliest rivals: its
similarity to the class's mean, to the class's nearest images, and to the class's name. The image
itself and its copies are left out of the classes, as in leave-one-out cross-validation. A softmax
regression weighs the evidence. It is fitted to the collection's own labels, so names that mean
nothing to the text model get no weight, and labels that do not follow the pictures flag nothing.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from scipy.special import softmax
from torch import Tensor
from tqdm import tqdm

from lightning_app.vectors.kmeans import UNLABELLED, cluster_members, cluster_sums
from lightning_app.vectors.neighbours import best_matches
from lightning_app.vectors.rows import CHUNK_ROWS, UnitRows, in_chunks, shuffled_rows

_DIMENSIONS, _PCA_SAMPLE_SIZE = 256, 8192
_RIVALS = 7  # the other classes that an image is compared with
_NEIGHBOURS = 3  # in each class
_MAX_EXEMPLARS = 256  # of each class, so that the time is linear in the number of images
_MAX_FITTING_IMAGES = 20_000
_NOISE_BOUNDS = (0.01, 0.4)  # on the share of random labels
_MAX_CONFUSED = 0.2  # the share of labels that may be those of a similar class
# A weak Gaussian prior decides the weights of the visual evidence in a small collection.
_PRIOR_WEIGHT, _PRIOR_STRENGTH = 2.0, 0.05
_MAX_TRUSTED_SCORE = 0.7
_MIN_SCORE = 0.96  # the break-even point if 4% of labels are those of a similar class


class LabelErrors(NamedTuple):
    """The verdicts on the labels of N images in C classes."""

    scores: np.ndarray  # float [N] in [0, 1]: how far `likelier` is favoured; 0.5 is a tie
    flags: np.ndarray  # bool [N]: whether the label is probably wrong
    likelier: np.ndarray  # int [N]: the likeliest class other than the label, or `UNLABELLED`
    checked: np.ndarray  # bool [N]: false without a label, or another image of the class


def find_label_errors(
    labels: np.ndarray,
    embeddings: Tensor,
    features: Tensor | None = None,
    texts: Tensor | None = None,
    groups: np.ndarray | None = None,
) -> LabelErrors:
    """Flag the labels that another class fits much better.

    Args:
        labels: Int [N], each image's class from 0 to C − 1, or `UNLABELLED`.
        embeddings: [N, D], from the vision-language model.
        features: [N, F], from the self-supervised model.
        texts: [C, D], the text embeddings of the classes' names, if they have names.
        groups: Int [N], the row that stands for each image and its copies. By default, its own.
    """
    n = len(labels)
    found = LabelErrors(np.zeros(n), np.zeros(n, bool), np.full(n, UNLABELLED), np.zeros(n, bool))
    labelled = np.flatnonzero(labels != UNLABELLED)
    if not len(labelled):
        return found
    # Copies with one label are checked once. Copies whose labels conflict are checked, but are not
    # trusted as examples of either class.
    count, originals = labels.max() + 1, labelled if groups is None else groups[labelled]
    pairs, inverse = np.unique(originals * count + labels[labelled], return_inverse=True)
    rows, classes = map(torch.from_numpy, np.divmod(pairs, count))
    trusted = rows.bincount()[rows] == 1
    if not _checkable(classes, trusted).any():
        return found

    views = [UnitRows(view.cpu(), rows) for view in (embeddings, features) if view is not None]
    points = _principal_components(views)
    scores, likelier, checked = _score(points, views[0], texts, classes, trusted)
    # Similar wrong labels support each other, so score again without the suspected ones.
    trusted &= scores < _MAX_TRUSTED_SCORE
    new_scores, new_likelier, rechecked = _score(points, views[0], texts, classes, trusted)
    scores, likelier = new_scores.where(rechecked, scores), new_likelier.where(rechecked, likelier)
    for column, values in zip(found, (scores, scores > _MIN_SCORE, likelier, checked), strict=True):
        column[labelled] = values.numpy()[inverse]
    return found


def _principal_components(views: list[UnitRows]) -> Tensor:
    """Centre, normalise and join the models' embeddings, and shorten them to unit vectors."""

    def joint(rows: Tensor) -> Tensor:
        return torch.cat([F.normalize(view[rows] - view.mean, eps=1e-4) for view in views], 1)

    n = len(views[0])
    sample = joint(shuffled_rows(n)[:_PCA_SAMPLE_SIZE])
    axes = torch.linalg.eigh(sample.T @ sample).eigenvectors[:, -min(_DIMENSIONS, n) :]
    points = axes.new_empty(n, axes.shape[1])
    for rows in torch.arange(n).split(CHUNK_ROWS):
        points[rows] = F.normalize(joint(rows) @ axes)
    return points


def _score(
    points: Tensor, embeddings: UnitRows, texts: Tensor | None, classes: Tensor, trusted: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the `scores`, `likelier` and `checked` [M] of `LabelErrors`, by trusted examples."""
    checked = _checkable(classes, trusted)
    if not checked.any():
        return torch.zeros(len(classes)), classes, checked
    count = int(classes.max()) + 1
    sums = cluster_sums(points, classes.where(trusted, count), count + 1)[:count]
    candidates, evidence = _visual_evidence(points, sums, classes, trusted)
    if texts is not None:
        evidence = torch.cat([evidence, _text_evidence(embeddings, texts.cpu(), candidates)], 2)
    sizes = classes.bincount(trusted.float())[candidates]
    logits = _fit_logits(evidence, sizes, _confusions(sums, candidates), classes, checked)
    # A rarer class needs more evidence to win. A commoner one gets no bonus, to protect tiny ones.
    logits += (sizes.clamp(min=1) / sizes[:, :1].clamp(min=1)).log().clamp(max=0)
    best = logits[:, 1:].max(1)
    scores = (best.values - logits[:, 0]).sigmoid()
    likelier = candidates[:, 1:].gather(1, best.indices[:, None])[:, 0]
    return scores.where(checked, 0), likelier.where(checked, UNLABELLED), checked


def _checkable(classes: Tensor, trusted: Tensor) -> Tensor:
    """Return which images [M] have another trusted image of their class, if two classes do."""
    others = classes.bincount(trusted.float())[classes] - trusted.float()
    has_examples = others > 0
    return has_examples & (len(classes[has_examples].unique()) > 1)


def _visual_evidence(
    points: Tensor, sums: Tensor, classes: Tensor, trusted: Tensor
) -> tuple[Tensor, Tensor]:
    """Compare unit vectors [M, R] with the other trusted images of K candidate classes.

    `sums` [C, R] are the sums of each class's trusted images. Returns the candidates [M, K], own
    class first, and the similarities [M, K, 2] to each one's mean and to its nearest images.
    """
    count = len(sums)
    means, rivals = F.normalize(sums), min(_RIVALS, count - 1)
    candidates = classes[:, None].repeat(1, rivals + 1)
    evidence = points.new_zeros(*candidates.shape, 2)
    for rows in in_chunks(torch.arange(len(points)), means):
        part, own = points[rows], classes[rows]
        others = F.normalize(sums[own] - part * trusted[rows, None])
        best = (part @ means.T).scatter_(1, own[:, None], -torch.inf).topk(rivals)
        candidates[rows, 1:] = best.indices
        evidence[rows, :, 0] = torch.cat([(part * others).sum(1, True), best.values], 1)

    shuffled = shuffled_rows(len(points))
    shuffled = shuffled[trusted[shuffled]]
    members = cluster_members(classes[shuffled], count)
    queries = cluster_members(candidates.flatten(), count)
    for number in tqdm(range(count), "Checking labels", delay=5, leave=False):
        exemplars = shuffled[members[number][:_MAX_EXEMPLARS]]
        for cells in queries[number].split(CHUNK_ROWS):
            nearest = _nearest_similarity(points, cells // (rivals + 1), exemplars)
            evidence.view(-1, 2)[cells, 1] = nearest
    return candidates, evidence


def _nearest_similarity(points: Tensor, rows: Tensor, exemplars: Tensor) -> Tensor:
    """Return the mean similarity of each of `rows` to its nearest `exemplars`, except itself."""
    similarities = points[rows] @ points[exemplars].T
    similarities.masked_fill_(rows[:, None] == exemplars, -torch.inf)
    nearest = similarities.topk(min(_NEIGHBOURS, len(exemplars))).values
    return nearest.nan_to_num(neginf=torch.nan).nanmean(1).nan_to_num()


def _text_evidence(embeddings: UnitRows, texts: Tensor, candidates: Tensor) -> Tensor:
    """Return the similarity [M, K, 1] of each centred image to its candidates' names."""
    parts = zip(embeddings.split(1024), candidates.split(1024), strict=True)
    return torch.cat([texts[asked] @ (part - embeddings.mean)[..., None] for part, asked in parts])


def _confusions(sums: Tensor, candidates: Tensor) -> Tensor:
    """Return P(label | the candidate is the true class, and was confused with another), as [M, K].

    The class with the r-th nearest mean has a chance in proportion to 1 / r².
    """
    means, ranks = F.normalize(sums), range(1, candidates.shape[1])
    nearest = best_matches(means, means, len(ranks) + 1)  # The first is the class itself.
    chances = torch.zeros(candidates.shape)
    for rank in ranks:
        chances += (nearest[candidates, rank] == candidates[:, :1]) / rank**2
    return chances / sum(1 / rank**2 for rank in ranks)


def _fit_logits(
    evidence: Tensor, sizes: Tensor, confusions: Tensor, classes: Tensor, checked: Tensor
) -> Tensor:
    """Fit a softmax regression that predicts each label, and return its logits [M, K].

    Every class has the same weight in the fit, and its size is an input. That cancels the advantage
    of a large class, which has more images to be near to.

    Args:
        evidence: [M, K, E], for each image's label and then its rivals. More is better.
        sizes: [M, K], the number of trusted images in those classes.
        confusions: [M, K], from `_confusions`.
        classes: [M], the labels.
        checked: Bool [M], the images to fit on.
    """
    evidence = evidence - evidence.mean(1, keepdim=True)
    evidence /= evidence.square().mean((0, 1)).sqrt().clamp(min=1e-6)
    inputs = torch.cat([evidence, sizes.clamp(min=1).rsqrt()[..., None]], 2)
    offsets = torch.where(sizes > 0, 0, -1e4)
    rows = checked.nonzero()[:, 0]
    rows = rows[shuffled_rows(len(rows))[:_MAX_FITTING_IMAGES]]
    shares = 1 / classes[rows].bincount()[classes[rows]].double()
    importance = shares * shares.sum() / shares.square().sum()  # sums to the effective sample size
    arrays = (it[rows].double().numpy() for it in (inputs, offsets, confusions))
    weights, confused = _fit(importance.numpy(), *arrays)
    # Where similar classes are often confused, less evidence shows that they were again.
    boosts = (confused * confusions / (1 - _MIN_SCORE)).log1p()
    return inputs @ torch.from_numpy(weights).float() + offsets + boosts


def _fit(
    importance: np.ndarray, inputs: np.ndarray, offsets: np.ndarray, confusions: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the weights [E] that best predict the labels, and the share of confused labels.

    The true class is a softmax of `inputs` [M, K, E] times the weights, plus `offsets` [M, K]. A
    fitted share of the labels is random, and another is a similar class, by `confusions` [M, K].
    Otherwise wrong labels would shrink the weights, and so hide themselves. The label is the first
    of the K candidates.
    """
    prior = np.zeros(inputs.shape[2])
    prior[:2] = _PRIOR_WEIGHT
    chance = 1 / inputs.shape[1]

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights, (random_share, confused_share) = parameters[:-2], parameters[-2:]
        p = softmax(inputs @ weights + offsets, axis=1)  # P(true class)
        joint = confused_share * confusions * p  # P(true class, label)
        joint[:, 0] = (1 - random_share - confused_share) * p[:, 0]
        likelihoods = joint.sum(1) + random_share * chance
        # The likelihoods' derivatives by the weights, and by the two shares
        d_weights = np.einsum("mk,mke->me", joint - p * joint.sum(1, keepdims=True), inputs)
        d_shares = chance - p[:, 0], (confusions * p).sum(1) - p[:, 0]
        gradient = -(importance / likelihoods) @ np.column_stack([d_weights, *d_shares])
        gradient[:-2] += 2 * _PRIOR_STRENGTH * (weights - prior)
        penalty = _PRIOR_STRENGTH * np.square(weights - prior).sum()
        return penalty - importance @ np.log(likelihoods), gradient

    # Among a few classes, a similar one cannot be told from a random one.
    max_confused = _MAX_CONFUSED if inputs.shape[1] > _RIVALS else 0
    # Evidence has weights of at least 0. The last weight, of the class's size, has any sign.
    bounds = [*[(0, None)] * (len(prior) - 1), (None, None), _NOISE_BOUNDS, (0, max_confused)]
    fitted = minimize(loss, [*prior, 0.1, max_confused / 10], jac=True, bounds=bounds).x
    return fitted[:-2], float(fitted[-1])

"""The settings that a discovery method is given."""

from dataclasses import dataclass
from typing import Literal

Granularity = Literal["coarse", "normal", "fine"]


@dataclass(frozen=True)
class PaperOptions:
    """The steps of `method: paper`, to be varied as in the paper's ablations.

    Args:
        features: The model whose features are clustered.
        clustering: How labels shape the clusters. Without labels or sizes, it is plain k-means.
        top_m: The number of names that each image votes for.
        iterations: The most rounds of voting. With 1, only the initial vote is taken.
        linear_assignment: Match clusters to different names. If off, each takes its commonest
            nearest name (eq. 2).
        min_size: The fewest unlabelled images in a constrained cluster. By default, half as many
            as the smallest labelled class suggests.
        max_size: The most unlabelled images in a constrained cluster.
    """

    features: Literal["self-supervised", "vision-language"] = "self-supervised"
    clustering: Literal["k-means", "ss-k-means", "css-k-means"] = "css-k-means"
    top_m: int = 3
    iterations: int = 50
    linear_assignment: bool = True
    min_size: int | None = None
    max_size: int | None = None


@dataclass(frozen=True)
class Options:
    """What the user asked of a method.

    Args:
        k: The number of categories, labelled ones included. With None, the method estimates it.
        granularity: How broad the categories should be when `k` is estimated.
        seed: For any random choice.
        paper: The steps of the paper's method.
    """

    k: int | None = None
    granularity: Granularity = "normal"
    seed: int = 0
    paper: PaperOptions = PaperOptions()

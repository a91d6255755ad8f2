"""The settings that a discovery method is given."""

from dataclasses import dataclass
from typing import Literal

Aspect = Literal["subject", "place", "activity", "colour", "material", "texture", "kind"]
Granularity = Literal["coarse", "normal", "fine"]


@dataclass(frozen=True)
class PaperOptions:
    """The steps of `method: paper`, to be varied as in the paper's ablations.

    Args:
        features: The model whose features are clustered.
        clustering: How labels shape the clusters. Without labels or sizes, it is plain k-means.
        top_m: The number of names that each image votes for.
        iterations: The maximum number of voting rounds. With 1, only the initial vote is taken.
        linear_assignment: Match clusters to different names. If off, each takes its most common
            nearest name (eq. 2).
        min_size: The minimum number of unlabelled images in a CSS-k-means cluster. By default, half
            the mean cluster size, scaled by the smallest labelled class's size over the mean one's.
        max_size: The maximum number of unlabelled images in a CSS-k-means cluster.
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
    """The user's settings for a method.

    Args:
        k: The number of categories, labelled ones included. With None, the method estimates it.
        granularity: How broad the categories should be when `k` is estimated.
        seed: The seed for any random choice.
        paper: The steps of the paper's method.
    """

    k: int | None = None
    granularity: Granularity = "normal"
    seed: int = 0
    paper: PaperOptions = PaperOptions()

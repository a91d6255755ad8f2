"""The hyperparameters of the default method. The same values are used for every collection."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Each value controls one step, and 0 turns that step off.

    Attributes:
        vision_language: The weight of the vision-language embeddings in clustering, relative to the
            self-supervised features.
        whitening: The strength of whitening by the differences between nearest neighbours.
        smoothing: The number of neighbours that each point is averaged with.
        semantic: The weight of an image's likely names in clustering, relative to its visual
            features.
        refinements: The maximum number of rounds that move images between categories.
        text: In those rounds, the weight of a category's name, relative to its centre.
        centring: The share of the collection's mean embedding that is subtracted for naming.
        prior: The weight of the names' priors.
        misleading: The weight of the penalty on names that match a labelled class but are not its
            label.
        rerank: The weight of each extra prompt when close names are reranked.
    """

    vision_language: float = 0.85
    whitening: float = 1.7
    smoothing: int = 10
    semantic: float = 0.7
    refinements: int = 10
    text: float = 6
    centring: float = 0.3
    prior: float = 1
    misleading: float = 0.2
    rerank: float = 0.25

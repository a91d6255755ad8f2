"""The weights of the default method. One set serves every collection."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Each weight belongs to one idea, which 0 turns off. benchmarks/discovery.py does that."""

    vision_language: float = 0.85  # of those features, beside the self-supervised ones
    whitening: float = 1.7  # how hard the ways in which neighbours differ are damped
    smoothing: int = 10  # neighbours
    semantic: float = 0.7  # of the names that an image suggests, beside its look
    refinements: int = 10  # rounds of moving images between categories
    text: float = 6  # of a category's name in those rounds, beside its centre
    centring: float = 0.3  # the share of the collection's mean image that naming ignores
    prior: float = 1  # of WordNet's knowledge of a name
    misleading: float = 0.2  # against names that fit a labelled class but are not its name
    rerank: float = 0.25  # of each further wording of a contested name

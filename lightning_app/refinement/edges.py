"""Ask a language model whether tags belong under their parents, and test whether it can tell."""

from collections.abc import Sequence
from typing import NamedTuple

from lightning_app.language.model import LanguageModel, Question


class Edge(NamedTuple):
    """A child-parent link to check, by tag name."""

    child: str
    parent: str
    neighbours: Sequence[str] = ()  # nearby tags in the user's list, to show the child's sense


# Small models say yes to every edge. A model is trusted only if it answers at least
# `MIN_CORRECT` of these correctly.
KNOWN_EDGES = {
    Edge("trout", "fish"): True,
    Edge("tulip", "tree"): False,
    Edge("canoe", "boat"): True,
    Edge("dolphin", "fish"): False,
    Edge("sleeve", "garment part"): True,
    Edge("violin", "furniture"): False,
    Edge("cheddar", "dairy product"): True,
    Edge("sea horse", "horse"): False,
    Edge("crane", "bird", ("heron", "stork", "egret")): True,
    Edge("crane", "bird", ("bulldozer", "forklift", "excavator")): False,
}
MIN_CORRECT = 9


def count_correct(model: LanguageModel) -> int:
    """Return how many of `KNOWN_EDGES` the model judges correctly."""
    verdicts = check_edges(model, list(KNOWN_EDGES))
    return sum(
        verdict is truth for verdict, truth in zip(verdicts, KNOWN_EDGES.values(), strict=True)
    )


def check_edges(model: LanguageModel, edges: Sequence[Edge]) -> list[bool | None]:
    """Return whether the model accepts each edge, or None where it gave no valid answer."""
    probabilities = model.confirm([Question(_prompt(edge)) for edge in edges])
    return [None if probability is None else probability >= 0.5 for probability in probabilities]


def _prompt(edge: Edge) -> str:
    beside = f" It is listed beside {', '.join(edge.neighbours)}." if edge.neighbours else ""
    return (
        f'A photo library has the tag "{edge.child}".{beside} '
        f'Does it belong in the category "{edge.parent}"?'
    )

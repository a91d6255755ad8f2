"""Asks whether tags belong under their parents, of a model that has shown it can tell."""

from collections.abc import Sequence
from typing import NamedTuple

from lightning_app.language.model import LanguageModel, Question


class Edge(NamedTuple):
    child: str
    parent: str
    neighbours: Sequence[str] = ()  # in the user's list; they show which sense is meant


# Small models say yes to every edge, which would pass for a check.
EXAM = {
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
PASS_MARK = 9


def exam_mark(model: LanguageModel) -> int:
    """How many of the known edges it judges rightly."""
    verdicts = judge(model, list(EXAM))
    return sum(verdict is truth for verdict, truth in zip(verdicts, EXAM.values(), strict=True))


def judge(model: LanguageModel, edges: Sequence[Edge]) -> list[bool | None]:
    chances = model.confirm([Question(_prompt(edge)) for edge in edges])
    return [None if chance is None else chance >= 0.5 for chance in chances]


def _prompt(edge: Edge) -> str:
    beside = f" It is listed beside {', '.join(edge.neighbours)}." if edge.neighbours else ""
    return (
        f'A photo library has the tag "{edge.child}".{beside} '
        f'Does it belong in the category "{edge.parent}"?'
    )

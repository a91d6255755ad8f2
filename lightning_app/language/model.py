"""Ask a model questions, with caching, validation and retries.

The cache is one SQLite file per model. Replies are stored before validation, so an invalid reply is
not paid for twice. An empty reply is asked for again. Prompts and images are stored only as hashes.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from tqdm import tqdm

from lightning_app.data.images import Sample
from lightning_app.files import cache_database, cache_folder, fingerprint

T = TypeVar("T")

FORMAT_VERSION = 1
_TABLE = "answers (request TEXT PRIMARY KEY, reply)"
_MAX_ATTEMPTS = 3
_CHOICES, _CHOICE_TOKENS = ("Yes", "No"), 16
# The word must stand alone: "No, it is a cat" counts, but "No idea" does not.
_FIRST_WORD = re.compile(r"\W*(?:answer:\W*)?(\w+) *(?:$|[\n.,:;!)*\"'–—])")
# If the choices' total probability is below this, the model would have answered something else,
# and the ratio between them is meaningless.
_MIN_CHOICE_PROBABILITY = 0.05


@dataclass(frozen=True)
class Question:
    """A prompt, and optionally the image that it is about. `LanguageModel` sets the rest."""

    prompt: str
    image: Sample | None = None  # It must be decodable.
    max_tokens: int = 0
    choices: tuple[str, ...] = ()  # the allowed answers, or empty for free text
    attempt: int = 0  # It rises after an invalid reply.

    @property
    def temperature(self) -> float:
        """The sampling temperature: 0 at first, and higher on retries so that the reply differs."""
        return 0.7 if self.attempt else 0.0

    @cached_property
    def digest(self) -> str:
        """The key in the cache. It depends on the image's content, not on its name."""
        image = self.image and self.image.digest()
        return fingerprint(self.prompt, image, self.max_tokens, self.choices, self.attempt)


class NoReply(NamedTuple):
    """The result of a request that failed. It is not cached."""

    reason: str


class Failure(NamedTuple):
    """A question that got no valid answer, and the reason."""

    key: str  # the image's key, or empty if the question has no image
    prompt: str
    reason: str


# Generated text, or the probability of each choice if the model's logits can be read.
Reply = str | list[float] | NoReply
Receive = Callable[[Sequence[Question], Sequence[Reply]], None]


class LanguageModel(ABC):
    """A cached interface to a chat model. Create one with `open_model`.

    Pass many questions per call: they are batched locally, and sent concurrently to an endpoint.
    `identity` is a fingerprint of everything that affects a reply, apart from the question.
    """

    def __init__(self, name: str, identity: str) -> None:
        self.name = name
        self.failures: list[Failure] = []  # the questions so far that got no valid answer
        self.cache = cache_folder() / f"answers-v{FORMAT_VERSION}" / f"{identity}.sqlite"

    def write(
        self, questions: Sequence[Question], parse: Callable[[str], T], max_tokens: int = 128
    ) -> list[T | None]:
        """Generate and parse a free-text answer to each question.

        If `parse` raises ValueError, the question is retried. The answer is None if all tries fail.
        """
        limited = [replace(each, max_tokens=max_tokens) for each in questions]
        return self._ask(limited, lambda reply: parse(reply.strip()))

    def confirm(self, questions: Sequence[Question]) -> list[float | None]:
        """Ask yes/no questions. Return the probability of yes for each, or None if invalid.

        An endpoint returns only text, so its probabilities are 0 or 1.
        """
        closed = [
            Question(f"{each.prompt} Answer yes or no.", each.image, _CHOICE_TOKENS, _CHOICES)
            for each in questions
        ]
        return self._ask(closed, _probability_of_yes)

    @abstractmethod
    def send(self, questions: Sequence[Question], receive: Receive) -> None:
        """Run the model, calling `receive` (from any thread) as soon as replies are ready."""

    def _ask(self, questions: list[Question], parse: Callable[[Any], T]) -> list[T | None]:
        """Get and parse a reply to each question, retrying text replies that `parse` rejects."""
        answers: list[T | None] = [None] * len(questions)
        pending = dict(enumerate(questions))
        while pending:
            asked, pending = pending, {}
            replies = self._replies(list(asked.values()))
            for (row, question), reply in zip(asked.items(), replies, strict=True):
                if isinstance(reply, NoReply):
                    self._record_failure(question, reply.reason)
                    continue
                try:
                    if _is_empty(reply):
                        raise ValueError("it is empty")
                    answers[row] = parse(reply)
                except ValueError as error:
                    if isinstance(reply, str) and question.attempt + 1 < _MAX_ATTEMPTS:
                        pending[row] = replace(question, attempt=question.attempt + 1)
                    else:
                        self._record_failure(question, f"invalid answer ({error}): {reply!r:.200}")
        return answers

    def _replies(self, questions: list[Question]) -> list[Reply]:
        """Return a reply to each question, sending only the distinct ones that are not cached."""
        with cache_database(self.cache, _TABLE) as db:
            query = "SELECT request, reply FROM answers WHERE request = ?"
            rows = [db.execute(query, (each.digest,)).fetchone() for each in questions]
        known = {digest: json.loads(reply) for digest, reply in filter(None, rows)}
        # An empty reply counts as missing, since version 0.1.0 stored those too.
        new = {each.digest: each for each in questions if _is_empty(known.get(each.digest, ""))}

        def receive(asked: Sequence[Question], replies: Sequence[Reply]) -> None:
            with cache_database(self.cache, _TABLE) as db:
                for question, reply in zip(asked, replies, strict=True):
                    known[question.digest] = reply
                    if not (isinstance(reply, NoReply) or _is_empty(reply)):
                        row = question.digest, json.dumps(reply)
                        db.execute("INSERT OR REPLACE INTO answers VALUES (?, ?)", row)
            progress.update(len(replies))

        if new:
            with tqdm(desc=f"Asking {self.name}", total=len(new), delay=2, leave=False) as progress:
                self.send(list(new.values()), receive)
        return [known[each.digest] for each in questions]

    def _record_failure(self, question: Question, reason: str) -> None:
        key = question.image.key if question.image else ""
        self.failures.append(Failure(key, question.prompt, reason))


def _is_empty(reply: Reply) -> bool:
    """Return whether a reply is blank text, which is never an answer."""
    return isinstance(reply, str) and not reply.strip()


def _probability_of_yes(reply: str | list[float]) -> float:
    """Return P(yes) / (P(yes) + P(no)). Raise ValueError if the reply is neither."""
    if isinstance(reply, str):
        word = _FIRST_WORD.match(reply.strip().lower())
        reply = [float(word is not None and word[1] == choice.lower()) for choice in _CHOICES]
    if not sum(reply) >= _MIN_CHOICE_PROBABILITY:
        raise ValueError("it is not one of Yes, No")
    return reply[0] / sum(reply)

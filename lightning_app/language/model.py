"""Ask a model questions, with caching, validation and retries."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from tqdm import tqdm

from lightning_app.data.images import Sample
from lightning_app.language.requests import (
    AnswerCache,
    Backend,
    NoReply,
    Reply,
    Request,
    digest,
    is_empty,
)

T = TypeVar("T")

_MAX_ATTEMPTS = 3
_CHOICES, _CHOICE_TOKENS = ("Yes", "No"), 16
# The word must stand alone: "No, it is a cat" counts, but "No idea" does not.
_FIRST_WORD = re.compile(r"\W*(?:answer:\W*)?(\w+) *(?:$|[\n.,:;!)*\"'–—])")
# If the choices' total probability is below this, the model would have answered something else,
# and the ratio between them is meaningless.
_MIN_CHOICE_PROBABILITY = 0.05


@dataclass(frozen=True)
class Question:
    """A prompt, and optionally the image that it is about. The image must be decodable."""

    prompt: str
    image: Sample | None = None


class Failure(NamedTuple):
    """A question that got no valid answer, and the reason."""

    key: str  # the image's key, or empty if the question has no image
    prompt: str
    reason: str


class LanguageModel:
    """A cached interface to a chat model. Create one with `open_model`.

    Pass many questions per call: they are batched locally, and sent concurrently to an endpoint.
    Every reply is cached as it arrives.
    """

    def __init__(self, name: str, backend: Backend) -> None:
        self.name = name
        self.failures: list[Failure] = []  # the questions so far that got no valid answer
        self._backend = backend
        self._cache = AnswerCache(backend.identity)

    def write(
        self, questions: Sequence[Question], parse: Callable[[str], T], max_tokens: int = 128
    ) -> list[T | None]:
        """Generate and parse a free-text answer to each question.

        If `parse` raises ValueError, the question is retried. The answer is None if all tries fail.
        """
        requests = [Request(each.prompt, each.image, max_tokens) for each in questions]
        return self._ask(requests, lambda reply: parse(reply.strip()))

    def confirm(self, questions: Sequence[Question]) -> list[float | None]:
        """Ask yes/no questions. Return the probability of yes for each, or None if invalid.

        An endpoint returns only text, so its probabilities are 0 or 1.
        """
        requests = [
            Request(f"{each.prompt} Answer yes or no.", each.image, _CHOICE_TOKENS, _CHOICES)
            for each in questions
        ]
        return self._ask(requests, _probability_of_yes)

    def _ask(self, requests: list[Request], parse: Callable[[Any], T]) -> list[T | None]:
        """Get and parse a reply to each request, retrying text replies that `parse` rejects."""
        answers: list[T | None] = [None] * len(requests)
        pending = dict(enumerate(requests))
        while pending:
            asked, pending = pending, {}
            replies = self._replies(list(asked.values()))
            for (row, request), reply in zip(asked.items(), replies, strict=True):
                if isinstance(reply, NoReply):
                    self._record_failure(request, reply.reason)
                    continue
                try:
                    if is_empty(reply):
                        raise ValueError("it is empty")
                    answers[row] = parse(reply)
                except ValueError as error:
                    if isinstance(reply, str) and request.attempt + 1 < _MAX_ATTEMPTS:
                        pending[row] = replace(request, attempt=request.attempt + 1)
                    else:
                        self._record_failure(request, f"invalid answer ({error}): {reply!r:.200}")
        return answers

    def _replies(self, requests: list[Request]) -> list[Reply | NoReply]:
        """Return a reply to each request, sending only the distinct ones that are not cached."""
        digests = [digest(request) for request in requests]
        cached = zip(digests, self._cache.get(requests), strict=True)
        known: dict[str, Reply | NoReply] = {k: v for k, v in cached if v is not None}
        new = {k: request for k, request in zip(digests, requests, strict=True) if k not in known}

        def receive(replies: Sequence[tuple[Request, Reply | NoReply]]) -> None:
            self._cache.put([(q, reply) for q, reply in replies if not isinstance(reply, NoReply)])
            known.update((digest(request), reply) for request, reply in replies)
            progress.update(len(replies))

        if new:
            with tqdm(desc=f"Asking {self.name}", total=len(new), delay=2, leave=False) as progress:
                self._backend.send(list(new.values()), receive)
        return [known[key] for key in digests]

    def _record_failure(self, request: Request, reason: str) -> None:
        key = request.image.key if request.image else ""
        self.failures.append(Failure(key, request.prompt, reason))


def open_model(name: str, endpoint: str | None = None, concurrency: int = 8) -> LanguageModel:
    """Open a chat model by hub name or folder, or by its name at an OpenAI-compatible URL."""
    if endpoint is not None:
        from lightning_app.language.endpoint import Endpoint

        return LanguageModel(name, Endpoint(name, endpoint, concurrency))
    from lightning_app.language.local import Local

    return LanguageModel(name, Local(name))


def _probability_of_yes(reply: Reply) -> float:
    """Return P(yes) / (P(yes) + P(no)). Raise ValueError if the reply is neither."""
    if isinstance(reply, str):
        word = _FIRST_WORD.match(reply.strip().lower())
        reply = [float(word is not None and word[1] == choice.lower()) for choice in _CHOICES]
    if not sum(reply) >= _MIN_CHOICE_PROBABILITY:
        raise ValueError("it is not one of Yes, No")
    return reply[0] / sum(reply)

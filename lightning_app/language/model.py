"""Ask a model questions, with caching, validation and retries."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from tqdm import tqdm

from lightning_app.data.images import Sample
from lightning_app.language.cache import AnswerCache, digest
from lightning_app.language.requests import Backend, NoReply, Reply, Request, is_empty

T = TypeVar("T")

_MAX_ATTEMPTS = 3
_CHOICE_TOKENS = 16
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

    Attributes:
        name: The model's name.
        failures: The questions so far that got no valid answer.
    """

    def __init__(self, name: str, backend: Backend) -> None:
        self.name = name
        self.failures: list[Failure] = []
        self._backend = backend
        self._cache = AnswerCache(backend.identity)

    def write(
        self, questions: Sequence[Question], parse: Callable[[str], T], max_tokens: int = 128
    ) -> list[T | None]:
        """Generate and parse a free-text answer to each question.

        Args:
            questions: The questions to ask.
            parse: Converts a reply to an answer. If it raises ValueError, the question is retried.
            max_tokens: The maximum length of a reply.

        Returns:
            The parsed answer to each question, or None where no reply was valid.
        """
        requests = [Request(each.prompt, each.image, max_tokens) for each in questions]
        return self._ask(requests, lambda _, reply: parse(reply.strip()))

    def confirm(self, questions: Sequence[Question]) -> list[float | None]:
        """Ask yes/no questions. Return the probability of yes for each, or None if invalid.

        An endpoint returns only text, so its probabilities are 0 or 1.
        """
        requests = [
            Request(f"{each.prompt} Answer yes or no.", each.image, _CHOICE_TOKENS, ("Yes", "No"))
            for each in questions
        ]
        return self._ask(requests, lambda request, reply: _choice_probabilities(request, reply)[0])

    def _ask(self, requests: list[Request], parse: Callable[[Request, Any], T]) -> list[T | None]:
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
                    answers[row] = parse(request, reply)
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
    """Open a chat model, locally or at an endpoint.

    Args:
        name: A hub name or a folder. With `endpoint`, the model's name on that server.
        endpoint: The URL of an OpenAI-compatible API, or None to run the model locally.
        concurrency: The maximum number of simultaneous requests to the endpoint.
    """
    if endpoint is not None:
        from lightning_app.language.endpoint import Endpoint

        return LanguageModel(name, Endpoint(name, endpoint, concurrency))
    from lightning_app.language.local import Local

    return LanguageModel(name, Local(name))


def _choice_probabilities(request: Request, reply: Reply) -> list[float]:
    """Return the normalised probability of each choice. Raise ValueError if none was chosen."""
    masses = _parse_choice(request.choices, reply) if isinstance(reply, str) else reply
    if not sum(masses) >= _MIN_CHOICE_PROBABILITY:
        raise ValueError(f"it is not one of {', '.join(request.choices)}")
    return [mass / sum(masses) for mass in masses]


def _parse_choice(choices: Sequence[str], text: str) -> list[float]:
    """Return a one-hot list for the choice that starts the text, or all zeros.

    The word must stand alone: "No, it is a cat" counts, but "No idea" does not.
    """
    word = re.match(r"\W*(?:answer:\W*)?(\w+) *(?:$|[\n.,:;!)*\"'–—])", text.strip(), re.I)
    return [float(word is not None and word[1].lower() == choice.lower()) for choice in choices]

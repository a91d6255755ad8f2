"""Questions in, validated answers out. A question with no valid answer gives None."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from tqdm import tqdm

from lightning_app.data.images import Sample
from lightning_app.language.cache import AnswerCache, digest
from lightning_app.language.requests import Backend, NoReply, Reply, Request

T = TypeVar("T")

_ATTEMPTS = 3
_CHOICE_TOKENS = 16
# Below this, a model was about to say something else, and the choices' ratio means nothing.
_LEAST_MASS = 0.05


@dataclass(frozen=True)
class Question:
    """`image` must be readable."""

    prompt: str
    image: Sample | None = None


class Failure(NamedTuple):
    key: str  # the image's, or empty
    prompt: str
    reason: str


class LanguageModel:
    """Pass many questions in a call: they are batched locally, and concurrent at an endpoint.

    Every reply is cached as it arrives. `failures` lists the questions that gave None.
    """

    def __init__(self, name: str, backend: Backend) -> None:
        self.name = name
        self.failures: list[Failure] = []
        self._backend = backend
        self._cache = AnswerCache(backend.identity)

    def write(
        self, questions: Sequence[Question], parse: Callable[[str], T], max_tokens: int = 128
    ) -> list[T | None]:
        """Free text, through `parse`, which raises ValueError to have a question asked again."""
        requests = [Request(each.prompt, each.image, max_tokens) for each in questions]
        return self._ask(requests, lambda _, reply: parse(reply.strip()))

    def confirm(self, questions: Sequence[Question]) -> list[float | None]:
        """The probability of yes. An endpoint gives 0 or 1."""
        requests = [
            Request(f"{each.prompt} Answer yes or no.", each.image, _CHOICE_TOKENS, ("Yes", "No"))
            for each in questions
        ]
        return self._ask(requests, lambda request, reply: _chances(request, reply)[0])

    def _ask(self, requests: list[Request], read: Callable[[Request, Any], T]) -> list[T | None]:
        answers: list[T | None] = [None] * len(requests)
        pending = dict(enumerate(requests))
        while pending:
            asked, pending = pending, {}
            replies = self._replies(list(asked.values()))
            for (row, request), reply in zip(asked.items(), replies, strict=True):
                if isinstance(reply, NoReply):
                    self._record(request, reply.reason)
                    continue
                try:
                    answers[row] = read(request, reply)
                except ValueError as error:
                    if isinstance(reply, str) and request.attempt + 1 < _ATTEMPTS:
                        pending[row] = replace(request, attempt=request.attempt + 1)
                    else:
                        self._record(request, f"invalid answer ({error}): {reply!r:.200}")
        return answers

    def _replies(self, requests: list[Request]) -> list[Reply | NoReply]:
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

    def _record(self, request: Request, reason: str) -> None:
        key = request.image.key if request.image else ""
        self.failures.append(Failure(key, request.prompt, reason))


def open_model(name: str, endpoint: str | None = None, concurrency: int = 8) -> LanguageModel:
    """A hub model or folder run here, or the model of that name at an OpenAI-compatible URL."""
    if endpoint is not None:
        from lightning_app.language.endpoint import Endpoint

        return LanguageModel(name, Endpoint(name, endpoint, concurrency))
    from lightning_app.language.local import Local

    return LanguageModel(name, Local(name))


def _chances(request: Request, reply: Reply) -> list[float]:
    masses = _named_choice(request.choices, reply) if isinstance(reply, str) else reply
    if not sum(masses) >= _LEAST_MASS:
        raise ValueError(f"it is not one of {', '.join(request.choices)}")
    return [mass / sum(masses) for mass in masses]


def _named_choice(choices: Sequence[str], text: str) -> list[float]:
    """The first word, if it stands apart: "No, it is a cat" counts, but "No idea" does not."""
    word = re.match(r"\W*(?:answer:\W*)?(\w+) *(?:$|[\n.,:;!)*\"'–—])", text.strip(), re.I)
    return [float(word is not None and word[1].lower() == choice.lower()) for choice in choices]

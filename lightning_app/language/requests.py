"""The requests and replies that `LanguageModel` exchanges with its back ends, and their cache.

The cache is one SQLite file per model. Replies are stored before validation, so an invalid reply is
not paid for twice. An empty reply is asked for again. Prompts and images are stored only as hashes.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from lightning_app.data.images import Sample
from lightning_app.files import cache_database, cache_folder, fingerprint, write_atomic

FORMAT_VERSION = 1
_TABLE = "answers (request TEXT PRIMARY KEY, reply)"


@dataclass(frozen=True)
class Request:
    """One call to a model. `attempt` counts from 0, and rises after an invalid reply."""

    prompt: str
    image: Sample | None
    max_tokens: int
    choices: tuple[str, ...] = ()  # the allowed answers, or empty for free text
    attempt: int = 0

    @property
    def temperature(self) -> float:
        """The sampling temperature: 0 at first, and higher on retries so that the reply differs."""
        return 0.7 if self.attempt else 0.0


@dataclass(frozen=True)
class NoReply:
    """The result of a request that failed. It is not cached."""

    reason: str


# Generated text, or the probability of each choice if the back end has access to the logits.
Reply = str | list[float]
Receive = Callable[[Sequence[tuple[Request, Reply | NoReply]]], None]


def is_empty(reply: Reply) -> bool:
    """Return whether a reply is blank text, which is never an answer."""
    return isinstance(reply, str) and not reply.strip()


class Backend(Protocol):
    """The interface of a local model or an endpoint."""

    identity: str  # a fingerprint of everything that affects a reply, apart from the request

    def send(self, requests: Sequence[Request], receive: Receive) -> None:
        """Run the requests, calling `receive` (from any thread) as soon as replies are ready."""


class AnswerCache:
    """The cached replies of one model. `identity` is its back end's fingerprint."""

    def __init__(self, identity: str) -> None:
        self.path = cache_folder() / f"answers-v{FORMAT_VERSION}" / f"{identity}.sqlite"

    def get(self, requests: Sequence[Request]) -> list[Reply | None]:
        """Return the cached reply to each request, or None where there is none."""
        with cache_database(self.path, _TABLE) as db:
            query = "SELECT reply FROM answers WHERE request = ?"
            rows = [db.execute(query, (digest(request),)).fetchone() for request in requests]
        replies = [json.loads(row[0]) if row else "" for row in rows]
        return [None if is_empty(reply) else reply for reply in replies]  # 0.1.0 stored empty ones.

    def put(self, replies: Sequence[tuple[Request, Reply]]) -> None:
        """Store (request, reply) pairs, except for empty replies."""
        rows = [(digest(q), json.dumps(reply)) for q, reply in replies if not is_empty(reply)]
        with cache_database(self.path, _TABLE) as db:
            db.executemany("INSERT OR REPLACE INTO answers VALUES (?, ?)", rows)


def with_template(identity: str, template: str) -> str:
    """Add the hash of a chat template's file to a model's fingerprint.

    Version 0.1.0 left that file out, so the first template seen keeps the answers that it cached.
    """
    first = cache_folder() / f"templates-v{FORMAT_VERSION}" / identity
    if not first.exists():
        write_atomic(first, template)
    return identity if first.read_text() == template else fingerprint(identity, template)


def digest(request: Request) -> str:
    """Return a request's cache key. It depends on the image's content, not on its name."""
    image = request.image and request.image.digest()
    return fingerprint(request.prompt, image, request.max_tokens, request.choices, request.attempt)

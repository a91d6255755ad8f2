"""The answer cache: one SQLite file per model, mapping requests to replies.

Replies are stored before validation, so an invalid reply is not paid for twice. An empty reply
is asked for again. Prompts and images are stored only as hashes.
"""

import json
from collections.abc import Sequence

from lightning_app.files import cache_database, cache_folder, fingerprint, write_atomic
from lightning_app.language.requests import Reply, Request, is_empty

FORMAT_VERSION = 1
_TABLE = "answers (request TEXT PRIMARY KEY, reply)"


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

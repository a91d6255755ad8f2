"""The answer cache: one SQLite file per model, mapping requests to replies.

Replies are stored before validation, so an invalid reply is not paid for twice. Prompts and images
are stored only as hashes.
"""

import json
from collections.abc import Sequence

from lightning_app.files import cache_database, cache_folder, fingerprint
from lightning_app.language.requests import Reply, Request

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
        return [json.loads(row[0]) if row else None for row in rows]

    def put(self, replies: Sequence[tuple[Request, Reply]]) -> None:
        """Store (request, reply) pairs. Existing entries are kept."""
        rows = [(digest(request), json.dumps(reply)) for request, reply in replies]
        with cache_database(self.path, _TABLE) as db:
            db.executemany("INSERT OR IGNORE INTO answers VALUES (?, ?)", rows)


def digest(request: Request) -> str:
    """Return a request's cache key. It depends on the image's content, not on its name."""
    image = request.image and request.image.digest()
    return fingerprint(request.prompt, image, request.max_tokens, request.choices, request.attempt)

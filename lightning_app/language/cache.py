"""The answer cache: one SQLite file for each model, from a request to its reply.

It holds replies before validation, so that even nonsense is paid for once. Prompts and images
are stored only as digests.
"""

import json
from collections.abc import Sequence

from lightning_app.files import cache_database, cache_folder, fingerprint
from lightning_app.language.requests import Reply, Request

FORMAT_VERSION = 1
_TABLE = "answers (request TEXT PRIMARY KEY, reply)"


class AnswerCache:
    def __init__(self, identity: str) -> None:
        self.path = cache_folder() / f"answers-v{FORMAT_VERSION}" / f"{identity}.sqlite"

    def get(self, requests: Sequence[Request]) -> list[Reply | None]:
        with cache_database(self.path, _TABLE) as db:
            query = "SELECT reply FROM answers WHERE request = ?"
            rows = [db.execute(query, (digest(request),)).fetchone() for request in requests]
        return [json.loads(row[0]) if row else None for row in rows]

    def put(self, replies: Sequence[tuple[Request, Reply]]) -> None:
        rows = [(digest(request), json.dumps(reply)) for request, reply in replies]
        with cache_database(self.path, _TABLE) as db:
            db.executemany("INSERT OR IGNORE INTO answers VALUES (?, ?)", rows)


def digest(request: Request) -> str:
    """The same for the same question about the same bytes, whatever the image is called."""
    image = request.image and request.image.digest()
    return fingerprint(request.prompt, image, request.max_tokens, request.choices, request.attempt)

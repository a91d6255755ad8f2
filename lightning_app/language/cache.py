"""The answer cache: one SQLite file for each model, from a request to its reply.

It holds replies before validation, so that even nonsense is paid for once. Prompts and images
are stored only as digests.
"""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from lightning_app.encoders.hub import fingerprint
from lightning_app.errors import InputError
from lightning_app.files import cache_folder
from lightning_app.language.requests import Reply, Request

FORMAT_VERSION = 1
_LOCK_TIMEOUT_S = 600


class AnswerCache:
    def __init__(self, identity: str) -> None:
        self.path = cache_folder() / f"answers-v{FORMAT_VERSION}" / f"{identity}.sqlite"

    def get(self, requests: Sequence[Request]) -> list[Reply | None]:
        with self._transaction() as db:
            query = "SELECT reply FROM answers WHERE request = ?"
            rows = [db.execute(query, (digest(request),)).fetchone() for request in requests]
        return [json.loads(row[0]) if row else None for row in rows]

    def put(self, replies: Sequence[tuple[Request, Reply]]) -> None:
        rows = [(digest(request), json.dumps(reply)) for request, reply in replies]
        with self._transaction() as db:
            db.executemany("INSERT OR IGNORE INTO answers VALUES (?, ?)", rows)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(self.path, timeout=_LOCK_TIMEOUT_S)) as db, db:
                db.execute("CREATE TABLE IF NOT EXISTS answers (request TEXT PRIMARY KEY, reply)")
                yield db
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"Cannot use the cache {self.path} ({error}): free some space, delete that "
                "file, or set IMAGETAXA_CACHE to another folder."
            ) from error


def digest(request: Request) -> str:
    """The same for the same question about the same bytes, whatever the image is called."""
    image = request.image and request.image.digest()
    return fingerprint(request.prompt, image, request.max_tokens, request.choices, request.attempt)

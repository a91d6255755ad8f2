"""A table in the cache folder, whose rows are looked up by their first column.

SQLite's transactions make it safe against interruption and concurrent processes. No connection is
kept open, so a table can be passed to forked or spawned workers.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from lightning_app.files import cache_database, cache_folder


class CacheTable:
    """The table `definition`, given as `name (key TYPE PRIMARY KEY, ...)`, in a SQLite `file`."""

    def __init__(self, file: str, definition: str) -> None:
        self.path, self._definition = cache_folder() / file, definition
        self._name, self._key, *_ = definition.replace("(", "").split()

    def get(self, keys: Iterable[Any]) -> dict[Any, list[Any]]:
        """Return the other columns of those keys that have a row."""
        query = f"SELECT * FROM {self._name} WHERE {self._key} = ?"
        with cache_database(self.path, self._definition) as db:
            db.execute("BEGIN")  # Take the lock once for all the queries.
            return {key: values for key in keys for _, *values in db.execute(query, [key])}

    def put(self, rows: Sequence[Sequence[Any]]) -> None:
        """Store rows, in place of any that have the same keys."""
        if rows:
            places = ", ".join("?" * len(rows[0]))
            with cache_database(self.path, self._definition) as db:
                db.executemany(f"INSERT OR REPLACE INTO {self._name} VALUES ({places})", rows)

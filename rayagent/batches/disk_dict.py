"""A mapping in a temporary file, so that a batch's memory does not grow with its rows."""

import sqlite3
import weakref


class DiskDict:
    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE pairs (key PRIMARY KEY, value) WITHOUT ROWID")
        weakref.finalize(self, self._database.close)

    def get(self, key: str) -> str | None:
        found = self._database.execute("SELECT value FROM pairs WHERE key = ?", [key]).fetchone()
        return found[0] if found else None

    def __setitem__(self, key: str, value: str) -> None:
        self._database.execute("REPLACE INTO pairs VALUES (?, ?)", [key, value])

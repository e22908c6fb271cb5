"""The SQLite file behind a checkpoint. docs/long-loops.md describes its format."""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from parloop.core.errors import CheckpointError

FORMAT_VERSION: Final = 2
_APPLICATION_ID: Final = int.from_bytes(b"PRLP")
_PART_BYTES: Final = 256 << 20  # SQLite's limit for one value is 1 GB
_SCHEMA: Final = f"""
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE about (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE results (
        key BLOB NOT NULL, part INTEGER NOT NULL, files TEXT NOT NULL,
        checksum INTEGER NOT NULL, pickle BLOB NOT NULL, PRIMARY KEY (key, part)
    )
"""


class Store:
    """It holds the file's lock until it is closed, or until the process dies."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.format = FORMAT_VERSION  # an older file keeps its own
        with self._explained():
            os.makedirs(os.path.dirname(path), exist_ok=True)
            # Closing any descriptor of a file drops the process's locks on it, so open none.
            if not os.path.exists(path):
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            self._database = sqlite3.connect(
                path, timeout=0.2, isolation_level=None, check_same_thread=False
            )
            try:
                self._claim()
            except BaseException:
                self._database.close()
                raise

    def _claim(self) -> None:
        execute = self._database.execute
        execute("PRAGMA locking_mode = EXCLUSIVE")
        execute("BEGIN EXCLUSIVE")
        # A new file's tables share a transaction with its first results: each waits for the disk.
        self._has_tables = os.path.getsize(self.path) > 0
        if not self._has_tables:
            os.chmod(self.path, 0o600)
            return
        execute("ROLLBACK")
        owner, version = (
            execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
        )
        if owner != _APPLICATION_ID:
            raise self.error("is not a parloop checkpoint", "Choose another path")
        if version > FORMAT_VERSION:
            raise self.error(
                f"has format {version}, and this parloop reads up to {FORMAT_VERSION}",
                "Upgrade parloop",
            )
        self.format = version
        if execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise self.corrupt()

    def is_empty(self) -> bool:
        query = "SELECT 1 FROM results LIMIT 1"
        with self._explained():
            return not (self._has_tables and self._database.execute(query).fetchone())

    def about(self) -> dict[str, str]:
        with self._explained():
            return dict(self._database.execute("SELECT name, value FROM about"))

    def get(self, key: bytes) -> tuple[str, bytes] | None:
        """The state of the input files, and the pickle."""
        query = "SELECT files, checksum, pickle FROM results WHERE key = ? ORDER BY part"
        try:
            parts = self._database.execute(query, (key,)).fetchall()
        except sqlite3.Error as error:
            raise self._explain(error) from error
        if not parts:
            return None
        files, checksum, pickle = parts[0]
        if not all(type(part[2]) is bytes for part in parts):
            raise self.corrupt()
        pickle = pickle if len(parts) == 1 else b"".join(part[2] for part in parts)
        if _checksum(key, files, pickle) != checksum:
            raise self.corrupt()
        return files, pickle

    def write(
        self, results: list[tuple[bytes, str, bytes]], about: dict[str, str], replacing: set[bytes]
    ) -> None:
        """All of it or none, and on the disk before this returns."""
        database = self._database
        rows = (
            (key, start // _PART_BYTES, files, checksum, memoryview(pickle)[start:][:_PART_BYTES])
            for key, files, pickle in results
            for checksum in [_checksum(key, files, pickle)]
            for start in range(0, len(pickle), _PART_BYTES)
        )
        with self._explained():
            if not database.in_transaction:
                database.execute("BEGIN")
            with database:
                for statement in () if self._has_tables else _SCHEMA.split(";"):
                    database.execute(statement)
                database.executemany("REPLACE INTO about VALUES (?, ?)", about.items())
                replaced = ((key,) for key, _, _ in results if key in replacing)
                database.executemany("DELETE FROM results WHERE key = ?", replaced)
                database.executemany("INSERT INTO results VALUES (?, ?, ?, ?, ?)", rows)
        self._has_tables = True

    def close(self) -> None:
        self._database.close()

    def error(self, problem: str, remedy: str) -> CheckpointError:
        return CheckpointError(f"The checkpoint {self.path} {problem}. {remedy}.")

    def corrupt(self) -> CheckpointError:
        return self.error("is corrupt", "Restore it from a backup, or delete it to start again")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> CheckpointError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return self.error("is locked by another run", "Wait for it, or choose another path")
        if code == sqlite3.SQLITE_NOTADB:
            return self.error("is not a parloop checkpoint, or is corrupt", "Choose another path")
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR):
            return self.corrupt()
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return self.error(
                f"cannot be written, as on a full disk ({error})",
                "What it held is intact: make room, and run the loop again",
            )
        return self.error(
            f"cannot be opened ({error})", "Give the path of a file that you may write"
        )


def _checksum(key: bytes, files: object, pickle: bytes) -> int:
    return zlib.crc32(pickle, zlib.crc32(key + str(files).encode(errors="replace")))

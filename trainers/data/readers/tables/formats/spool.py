"""Holds a table's cells and images while it is read: in memory up to a limit, and the rest on disk."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

import pyarrow as pa

from trainers.data.dataset import DataError

_IN_MEMORY_BYTES = 2**26


class Spool:
    """Temporary storage. Each `add` stores a value, and returns a function that reads it until `close`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._size = 0

    def add_bytes(self, content: bytes) -> Callable[[], bytes]:
        return (lambda: content) if self._fits(len(content)) else self._write(content)

    def add_array(self, array: pa.Array) -> Callable[[], pa.Array]:
        if self._fits(array.nbytes):
            return lambda: array
        batch, sink = pa.record_batch([array], ["cells"]), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        read = self._write(sink.getvalue())
        return lambda: pa.ipc.open_stream(read()).read_next_batch().column(0)

    def close(self) -> None:
        with suppress(OSError):  # `_write` has already reported a full disk
            if self._file:
                self._file.close()

    def _fits(self, size: int) -> bool:
        self._size += size
        return self._size <= _IN_MEMORY_BYTES

    def _write(self, content: bytes) -> Callable[[], bytes]:
        try:
            file = self._file = self._file or self._new_file()
            start = file.tell()
            file.write(content)
            file.flush()
        except OSError as error:
            raise DataError(
                f"The table is too large for memory, and its cells cannot be kept in {self._folder}: "
                f"{error.strerror or error}. Choose another --data-dir."
            ) from error
        return partial(os.pread, file.fileno(), len(content), start)

    def _new_file(self) -> IO[bytes]:
        """Opens a temporary file in our folder if possible, as the system's own may lie in memory."""
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=self._folder if os.access(self._folder, os.W_OK) else None)

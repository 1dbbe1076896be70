"""Standard error for progress and messages. A closed pipe or terminal does not stop the sweep."""

import os
import sys
from typing import Any, TextIO, cast


class _ErrorIgnoringStream:
    def write(self, text: str) -> int:
        try:
            sys.stderr.write(text)
            sys.stderr.flush()
        except OSError:  # a pipe's reader has left, or the terminal is gone
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


STDERR = cast(TextIO, _ErrorIgnoringStream())

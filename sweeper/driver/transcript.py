"""Copies what training prints to the sweep's log, up to a size limit."""

from collections import Counter, defaultdict
from collections.abc import Callable

# Limits in characters, for one command.
_MOST_OF_A_PACK, _MOST_IN_ALL = 100_000, 2_000_000


class Transcript:
    def __init__(self, name: Callable[[int], str], write: Callable[[str], None]) -> None:
        self._name, self._write = name, write
        self._written: Counter[int] = Counter()  # by pack
        self._unfinished: dict[int, str] = defaultdict(str)  # its last line

    def add(self, pack: int, text: str) -> None:
        """Adds a pack's output. An unfinished line is held back until it is complete, or `text` is empty."""
        room = min(_MOST_OF_A_PACK - self._written[pack], _MOST_IN_ALL - self._written.total())
        whole = self._unfinished.pop(pack, "") + text
        if room <= 0 or not whole:
            return
        if text and len(whole) < room:
            whole, _, self._unfinished[pack] = whole.rpartition("\n")
        if whole:
            self._written[pack] += len(whole) + 1
            lines = whole[:room].splitlines() + ["[Further output is left out.]"] * (len(whole) + 1 >= room)
            self._write("\n  ".join([f"Output of {self._name(pack)}:", *lines]))

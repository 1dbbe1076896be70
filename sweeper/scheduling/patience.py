"""Notices packs whose workers have gone silent."""

import time
from collections.abc import Callable

_LATEST_WARNING = 120  # seconds
# A longer gap between two checks means that the driver itself was paused, as when it was suspended.
_LONGEST_GAP = 5


class Patience:
    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._silent: dict[int, float] = {}  # the seconds for which each pack has been silent
        self._checked_at = time.monotonic()
        self.warnings: dict[int, str] = {}
        self.hung: set[int] = set()

    def heard_from(self, pack: int) -> None:
        # The next check adds all the time since the last one.
        self._silent[pack] = -min(time.monotonic() - self._checked_at, _LONGEST_GAP)
        self.warnings.pop(pack, None)

    def forget(self, pack: int) -> None:
        self._silent.pop(pack, None)
        self.warnings.pop(pack, None)
        self.hung.discard(pack)

    def check(self, name: Callable[[int], str], warn: Callable[[str], None]) -> list[int]:
        """Warns of packs that have long been silent, and returns those that now count as hung."""
        gap, self._checked_at = min(time.monotonic() - self._checked_at, _LONGEST_GAP), time.monotonic()
        if self._seconds is None:
            return []
        hung = []
        for pack in self._silent.keys() - self.hung:
            self._silent[pack] += gap
            if pack not in self.warnings and self._silent[pack] >= min(self._seconds / 2, _LATEST_WARNING):
                self.warnings[pack] = (
                    f"warning: {name(pack)} has made no progress for {self._silent[pack]:.0f} s. "
                    f"After {self._seconds:g} s (resources.patience) it counts as hung."
                )
                warn(self.warnings[pack])
            if self._silent[pack] >= self._seconds:
                hung.append(pack)
        self.hung.update(hung)
        return hung

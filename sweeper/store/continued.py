"""The cells whose winners have gone on to a longer stream. Their searches are closed."""

from dataclasses import asdict, dataclass

from sweeper.spec.settings import Phase
from sweeper.store.ledger import Ledger


@dataclass(frozen=True)
class Choice:
    """What a cell's search had found when its stream first grew."""

    tasks: int  # the number of tasks on which the settings were chosen
    front: list[int]  # the trials that went on, with the winner first
    confirming_only: bool  # the search had other data or fewer tasks, so its own runs do not go on

    def includes(self, trial: int, phase: Phase) -> bool:
        """Returns whether a trial's runs of this phase go on."""
        return trial in self.front and (phase == "confirm" or not self.confirming_only)


def choices(ledger: Ledger, shown: bool = False) -> dict[int, Choice]:
    """Returns each continued cell's choice. With `shown`, a cell that is being redone has its old one."""
    stored = {int(cell): Choice(**choice) for cell, choice in ledger.get("continued", {}).items()}
    aside = ledger.cells_set_aside() if shown else set()
    current = {cell: choice for cell, choice in stored.items() if cell >= 0 and cell not in aside}
    return current | {cell: stored[~cell] for cell in aside if ~cell in stored}


def close_search(cell: int, choice: Choice, ledger: Ledger) -> None:
    ledger.put("continued", ledger.get("continued", {}) | {str(cell): asdict(choice)})


def reopen_search(cell: int, ledger: Ledger, is_set_aside: bool) -> None:
    """Reopens the search of a cell that is trained anew. Old runs that are set aside keep their choice."""
    stored = ledger.get("continued", {})
    choice = stored.pop(str(cell), None)
    if is_set_aside:
        stored.pop(str(~cell), None)
        stored |= {str(~cell): choice} if choice else {}
    ledger.put("continued", stored)

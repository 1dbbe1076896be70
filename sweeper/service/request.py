"""A job's instructions. They travel as a file, so that no text of the user's ever reaches a shell."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

MODULES = "modules"
STATUS_MARK = "--- status ---\n"

_FILE = "order.json"


@dataclass(frozen=True)
class JobRequest:
    verb: Literal["run", "status", "logs"]
    name: str
    home: str | None  # on the head
    data_dir: str | None = None  # on the head
    spec: dict[str, Any] = field(default_factory=dict)
    data: dict[str, str] = field(default_factory=dict)  # where each shipped dataset lies in the job's folder
    tracking_uri: str | None = None  # for a head that names none itself
    commit: str | None = None  # the commit of the user's code, whose repository is not uploaded
    redo: list[str] = field(default_factory=list)
    keep_stale: bool = False
    trust_checkpoints: bool = False

    def write(self, folder: Path) -> None:
        (folder / _FILE).write_text(json.dumps(asdict(self)), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(**json.loads((folder / _FILE).read_text(encoding="utf-8")))

"""What an exported model takes and returns."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Self

Label = int | str

_FILE = "description.json"


@dataclass(frozen=True)
class Description:
    """An exported model's inputs and outputs. It is stored as JSON beside the network.

    Attributes:
        kind: What an example is. An `array` is one cell with all its numbers, as in an .npz file.
        columns: The columns that hold an example.
        shape: The shape of an example, as the dataset stores it.
        peak: The stored value that stands for 1.
        outputs: For each task learned, the label or the target that each output stands for.
        task_use: `required` in the task scenario; `optional` where the task changes the answer.
        groups: The name of each task in `group_column`, if the data has such a column.
        encoding: How a table's columns become inputs.
    """

    kind: Literal["table", "array", "image", "text"]
    columns: list[str]
    shape: list[int]
    peak: float
    in_unit_range: bool
    problem: str
    outputs: list[list[Label]]
    task_use: Literal["required", "optional", "none"]
    task_column: str
    group_column: str | None
    groups: list[Label]
    encoding: list[dict[str, Any]]

    @property
    def task_columns(self) -> list[str]:
        """The columns that can tell the task. The first that a request has is used."""
        return [] if self.task_use == "none" else list(filter(None, [self.group_column, self.task_column]))

    def save(self, folder: Path) -> None:
        (folder / _FILE).write_text(json.dumps(asdict(self), indent=1))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**json.loads((folder / _FILE).read_text()))

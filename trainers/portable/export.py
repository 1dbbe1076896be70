"""Writes the files of an exported model, and checks that model's answers against the winner's."""

import hashlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from trainers.importing import summary_of
from trainers.portable.programs import NotExportable, write_programs
from trainers.portable.runtime.model import output_columns, output_names
from trainers.portable.runtime.networks import Network, Programs
from trainers.portable.samples import describe, made_up
from trainers.portable.winner import Winner
from trainers.trained import TrainedModel

# They are copied into one package, where they find each other by relative imports.
_RUNTIME = (
    "trainers.portable.pyfunc",
    "trainers.portable.runtime.model",
    "trainers.portable.runtime.description",
    "trainers.portable.runtime.inputs",
    "trainers.portable.runtime.networks",
    "trainers.data.column_encoding",
    "trainers.data.readers.images.pixels",
)
# Tolerances, relative to the range of the winner's outputs. A graph may sum in a different order.
_ROUNDING, _ROUNDING_IN_BF16 = 1e-3, 0.05


class Export:
    """Exports one winner into a folder. Raises `ValueError` if the winner cannot predict."""

    def __init__(self, model: TrainedModel, weights: bytes, peak_of_data: Callable[[], float]) -> None:
        if model.cannot_predict:
            raise ValueError(model.cannot_predict)
        self._winner, self._weights = Winner(model), weights
        self.description = description = describe(model, peak_of_data)
        self.output_columns = output_columns(description)
        self._frame, self._examples = made_up(model, description)
        self._tasks: list[int | None] = [] if description.task_use == "required" else [None]
        if description.task_use == "required":
            self._tasks += range(model.tasks_learned)
        elif description.task_use == "optional":
            self._tasks.append(model.tasks_learned - 1)
        self._rounding = _ROUNDING_IN_BF16 if model.params.get("model.precision") == "bf16" else _ROUNDING
        try:
            self._expected = self._scores_of(self._winner)
        except Exception as error:  # the user's code may raise anything
            raise ValueError(f"it fails on made-up inputs: {summary_of(error)}") from error

    @property
    def libraries(self) -> list[str]:
        """Returns the packages that the copied code imports."""
        return ["numpy", "pandas", "pillow", "safetensors", "torch"] + ["tokenizers"] * self._of_texts

    @property
    def _of_texts(self) -> bool:
        return self.description.kind == "text"

    def labels_without_a_task(self) -> list[int | str]:
        return output_names(self.description, None)

    def write_data(self, folder: Path) -> str | None:
        """Writes the folder that the copied code loads. Returns why the model needs sweeper, or None."""
        folder.mkdir()
        try:
            write_programs(self._winner, self._examples, folder)
            if not all(map(self._are_close, self._scores_of(Programs(folder)), self._expected)):
                raise NotExportable("the graph that `torch.export` traces gives other outputs")
            obstacle = None
        except NotExportable as error:
            shutil.rmtree(folder)
            folder.mkdir()
            self._winner.save(self._weights, folder)
            obstacle = str(error)
        self.description.save(folder)
        return obstacle

    @staticmethod
    def write_code(folder: Path) -> str:
        """Makes a package in `folder`. Returns the name of the module that MLflow is to load."""
        return copied_package(_RUNTIME, folder)

    def requests(self) -> Iterator[tuple[pd.DataFrame, dict[str, int]]]:
        """Yields the frames, with their parameters, whose answers `agrees_with` takes."""
        for task in self._tasks:
            yield self._frame, {} if task is None else {"task": task}

    def agrees_with(self, answers: list[pd.DataFrame]) -> bool:
        for answer, expected in zip(answers, self._expected, strict=True):
            scores: Any = answer
            if self.description.problem != "regression":
                scores = [list(by_label.values()) for by_label in answer["scores"]]
                expected = expected[:, : len(scores[0])]  # a task may have fewer classes than the head
            if not self._are_close(np.array(scores), expected):
                return False
        return True

    @torch.no_grad()
    def _scores_of(self, network: Network) -> list[NDArray[np.float64]]:
        return [network(self._examples, task).double().numpy() for task in self._tasks]

    def _are_close(self, ours: NDArray[Any], expected: NDArray[Any]) -> bool:
        if ours.shape != expected.shape:
            return False
        if self.description.problem == "regression":  # each target has its own units
            spread = np.ptp(expected, axis=0)
        else:  # without the outputs that a method has masked
            spread = np.ptp(np.where(np.abs(expected) < 1e4, expected, 0))
        return bool(np.isclose(ours, expected, rtol=1e-5, atol=self._rounding * spread + 1e-6).all())


def copied_package(modules: Sequence[str], folder: Path) -> str:
    """Copies the modules into a new package in `folder`, and returns the new name of the first.

    The package is named after its content, so that one process can load the models of several releases.
    """
    texts = {name: _source_of(name) for name in modules}
    package = folder / f"sweeper_model_{hashlib.sha256(repr(texts).encode()).hexdigest()[:8]}"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    for name, text in texts.items():
        for other in modules:
            text = text.replace(f"from {other} import", f"from .{other.rpartition('.')[2]} import")
        (package / f"{name.rpartition('.')[2]}.py").write_text(text, "utf-8")
    return f"{package.name}.{modules[0].rpartition('.')[2]}"


def _source_of(module: str) -> str:
    spec = find_spec(module)
    assert spec and spec.origin
    return Path(spec.origin).read_text("utf-8")

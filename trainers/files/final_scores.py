"""A run's scores for each test example after its last task, and their file. It needs no torch.

The file is an `.npz`, so each array carries a checksum. All tasks' examples lie end to end in it.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from trainers.records import Scenario

FORMAT_VERSION = 1
_LEFT_OUT = "left_out."  # followed by a metric's name


class DamagedScores(Exception):
    """The file is cut short, altered, or of a later release."""


@dataclass(frozen=True)
class TaskScores:
    """The n kept test examples of one task.

    In generation, `targets` has each answer's number of tokens, and `scores` its loss, match and ROUGE-L.
    """

    task: int
    size: int  # its number of test examples, which is n unless only a sample is kept
    examples: NDArray[np.int64]  # [n]: their rows in the test data, by which runs are paired
    targets: NDArray[Any]  # [n]: the right output; or [n, outputs] in regression and multilabel
    predicted: NDArray[np.int64] | None  # [n]: the output with the highest score, in classification
    scores: NDArray[Any] | None  # [n, outputs]: logits, or predictions in the target's units
    # Each metric of the user's, with each of a few groups of examples left out in turn: [groups].
    left_out: Mapping[str, NDArray[Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class FinalScores:
    """A run's scores by test example.

    Classification keeps `scores` only if a metric needs them and they fit.
    """

    problem: str
    scenario: Scenario
    labels: Sequence[Sequence[int | str]]  # each task's classes or targets, as the data's files call them
    tasks: Sequence[TaskScores]  # the tasks in the last row of the run's matrix

    @property
    def is_sample(self) -> bool:
        """Whether examples were left out, so that figures computed from it are only estimates."""
        return any(len(each.examples) < each.size for each in self.tasks)

    def outputs(self, task: int) -> list[int | str]:
        """Returns the label of each output, as `targets` and `predicted` count them in this task."""
        if self.scenario == "class":
            return [label for of_task in self.labels for label in of_task]
        return list(self.labels[task])

    def to_bytes(self) -> bytes:
        def joined(name: str) -> NDArray[Any]:
            return np.concatenate([getattr(each, name) for each in self.tasks])

        first, targets = self.tasks[0], joined("targets")
        arrays = {
            "tasks": np.array([[each.task, each.size, len(each.examples)] for each in self.tasks]),
            # Row numbers are stored as differences, which compress well.
            "example_steps": narrowed(np.diff(joined("examples"), prepend=0)),
            "targets": targets if self.problem == "regression" else narrowed(targets),
        }
        if first.predicted is not None:
            arrays["misses"] = narrowed(joined("predicted").astype(np.int64) - targets)
        if first.scores is not None:
            arrays["scores"] = np.concatenate([each.scores.ravel() for each in self.tasks])  # type: ignore[union-attr]
            arrays["widths"] = np.array([each.scores.shape[1] for each in self.tasks])  # type: ignore[union-attr]
        for name in first.left_out:
            arrays[_LEFT_OUT + name] = np.stack([each.left_out[name] for each in self.tasks])
        # It comes last, because damage to a zip's directory can hide the members at its end.
        manifest = {"version": FORMAT_VERSION, "problem": self.problem, "scenario": self.scenario}
        arrays["manifest"] = np.frombuffer(json.dumps(manifest | {"labels": self.labels}).encode(), np.uint8)
        return _zipped(arrays)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        try:
            arrays = _unzipped(content)
            manifest = json.loads(arrays["manifest"].tobytes())
            if manifest["version"] > FORMAT_VERSION:
                raise DamagedScores("a newer release of sweeper wrote it")
            return cls(manifest["problem"], manifest["scenario"], manifest["labels"], _tasks_in(arrays))
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError) as error:
            raise DamagedScores("it is cut short or altered") from error


def _tasks_in(arrays: dict[str, NDArray[Any]]) -> list[TaskScores]:
    tasks, sizes, counts = arrays["tasks"].T.tolist()
    starts, absent = np.cumsum(counts)[:-1], [None] * len(tasks)
    targets = arrays["targets"] if arrays["targets"].dtype.kind == "f" else arrays["targets"].astype(np.int64)
    examples = np.split(arrays["example_steps"].cumsum(dtype=np.int64), starts)
    predicted: Sequence[Any] = np.split(targets + arrays["misses"], starts) if targets.ndim == 1 else absent
    scores: Sequence[Any] = absent
    if "scores" in arrays or "widths" in arrays:
        flat = np.split(arrays["scores"], np.cumsum(arrays["widths"] * counts)[:-1])
        scores = [each.reshape(-1, width) for each, width in zip(flat, arrays["widths"], strict=True)]
    names = [name.removeprefix(_LEFT_OUT) for name in arrays if name.startswith(_LEFT_OUT)]
    left_out = [{name: arrays[_LEFT_OUT + name][place] for name in names} for place in range(len(tasks))]
    by_task = np.split(targets, starts)
    return list(map(TaskScores, tasks, sizes, examples, by_task, predicted, scores, left_out))


def narrowed(whole_numbers: NDArray[Any]) -> NDArray[Any]:
    """Returns the integers in the smallest signed type that holds them."""
    largest = int(np.abs(whole_numbers).max(initial=0))
    return whole_numbers.astype(np.min_scalar_type(-largest - 1))


def _zipped(arrays: dict[str, NDArray[Any]]) -> bytes:
    """Zips the arrays with the fastest compression, or with none where it gains little."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            np.save(member := io.BytesIO(), array)
            method = zipfile.ZIP_STORED if name == "scores" else zipfile.ZIP_DEFLATED
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), member.getbuffer(), method, compresslevel=1)
    return content.getvalue()


def _unzipped(content: bytes) -> dict[str, NDArray[Any]]:
    """Reads each member to its end, where its checksum is checked."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {
            name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name))) for name in archive.namelist()
        }

"""The files that a run leaves beside its record: its weights, and its scores by test example."""

import re
from typing import TYPE_CHECKING, Protocol

from sweeper.errors import BadInput

if TYPE_CHECKING:
    from trainers import FinalScores

# Their names in MLflow.
WEIGHTS_FILE, SCORES_FILE = "weights.safetensors", "test_scores.npz"
KEPT_FILE = re.compile(r"weights(-task\d+)?\.safetensors|test_scores\.npz")


def weights_file(after_task: int | None) -> str:
    """Returns the name of the weights after an earlier task, or with None of the final weights."""
    return WEIGHTS_FILE if after_task is None else f"weights-task{after_task}.safetensors"


class KeepsFiles(Protocol):
    def kept(self, run: int, name: str) -> bytes | None:
        """Returns the run's file of one of these names, if it was kept."""


def final_scores(sweep: KeepsFiles, run: int) -> "FinalScores | None":
    """Reads a run's test scores. A beaten or unfinished run has none, nor has one of an old release."""
    from trainers import DamagedScores, FinalScores

    if (content := sweep.kept(run, SCORES_FILE)) is None:
        return None
    try:
        return FinalScores.from_bytes(content)
    except DamagedScores as error:
        raise BadInput(
            f"The test scores of run {run} cannot be read: {error}. "
            "`sweeper evaluate` makes them again from the run's weights."
        ) from error

"""Checks a loaded winner against the figures that its run recorded."""

from collections.abc import Callable

from sweeper.errors import BadInput
from sweeper.metrics import first_metric, matrix_of
from sweeper.store.entries import RunEntry
from sweeper.store.results import Evaluated
from trainers import BUILT_IN, Row

_EQUAL = 1e-4  # relative, for metrics that vary smoothly with the scores
# A loaded model sums in another order than a pack, which can flip near ties. Low precision flips more.
_ROUNDING, _COARSE_ROUNDING = 0.002, 0.01


def require_agreement(
    run: RunEntry, split: Evaluated, after_task: int, row: Row | None, warn: Callable[[str], None]
) -> None:
    """Raises if the loaded model's row of the first metric differs from the run's. Rounding only warns."""
    scores, metric = run.record and run.record[split], BUILT_IN[first_metric(run.params)]
    assert scores
    whose = f"weights of cell {run.cell}, seed {run.seed},"
    if row is None:
        raise BadInput(f"The {whose} give outputs that are not finite, which its run did not.")
    recorded, sizes = (matrix_of(scores, metric.name) or [])[after_task], scores.get("sizes")
    differences = [
        (task, then, now)
        for task, (then, now) in enumerate(zip(recorded, row, strict=True))
        if then is not None and now is not None and abs(now - then) > _EQUAL * abs(then)
    ]
    is_coarse = run.params.get("train.precision") == "bf16" or run.environment.get("device", "cpu") != "cpu"
    rounding = _COARSE_ROUNDING if is_coarse else _ROUNDING

    def said(task: int, then: float, now: float) -> str:
        return (
            f"give {metric.name} {now:.6g} on the {split} data of task {task}, where the run had {then:.6g}"
        )

    for task, then, now in differences:
        one_example = 1.5 / sizes[task] if sizes else 0
        if abs(now - then) > (rounding * then if metric.name == "mae" else max(rounding, one_example)):
            raise BadInput(
                f"The {whose} {said(task, then, now)}. Its code, a library or the way that its data is split "
                f"has changed since, or its `predict` is random. `--redo {run.cell}` trains the cell anew."
            )
    if differences:
        warn(f"Through rounding, the {whose} {said(*differences[0])}.")

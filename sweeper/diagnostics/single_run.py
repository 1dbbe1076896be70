"""`sweeper try`: one run in this process, which keeps nothing, and shows what it does as it goes."""

import time
from collections.abc import Callable, Sequence

import torch

from search_spaces.tuning import middle, tuned_key
from sweeper.driver.datasets import read_inputs
from sweeper.driver.display import Display
from sweeper.executors import encoding
from sweeper.executors.in_process import workforce_here
from sweeper.executors.work import device_of
from sweeper.metrics import describe, matrix_of, metrics_in, value_of
from sweeper.process import torch_threads
from sweeper.reporting.headlines import is_shown
from sweeper.scheduling.enrolment import cell_entry
from sweeper.spec.plan import Plan
from sweeper.store.addressing import one_cell_named
from sweeper.store.naming import cell_name, value_text
from sweeper.user_code.sources import importing_from
from trainers import DOMINANT_SHARE, Learner, Record, Run, name_of, numerics, save_weights, with_allowances

_SECONDS_BETWEEN_LINES, _MOST_STEPS_PER_POINT = 0.5, 100


def try_run(plan: Plan, wanted: str | None, seed: int | None, show: Callable[[str], None]) -> bool:
    """Trains one run, and returns whether it stayed finite. Errors in its code propagate."""
    number, display = _chosen_cell(plan, wanted), Display(quiet=False)
    cell = plan.cells[number]
    point = middle(cell.confirm.space)
    run = Run(cell.confirm.config(point), cell.search.seeds[0] if seed is None else seed)
    inputs = read_inputs(plan, [run], display)
    [dataset], workforce = inputs.datasets.values(), workforce_here(plan, inputs.datasets, display.note)
    name = cell_name(cell_entry(number, cell)) or run.config.method_name
    tuned = "".join(f", {tuned_key(key)}={value_text(value, 3)}" for key, value in point.items())
    others = f" (--cell takes 0 to {len(plan.cells) - 1})" if wanted is None and plan.cells[1:] else ""
    display.note(f"Cell {number}{others}: {name}{tuned}, seed {run.seed}")

    device = device_of(workforce)
    encoding.fill(inputs.encodings, encoding.here(device), display.note)
    with (
        importing_from(plan.code.sources),
        torch_threads(int(workforce.cpus)),
        numerics(device, run.config.train.precision),
        torch.no_grad(),
    ):
        run = Run(with_allowances(run.config, run.seed, dataset, device), run.seed)
        metrics = plan.settings.all_metrics
        learner, viewer = Learner([run], dataset, device, None, metrics=metrics), _Viewer(show, metrics)
        pack = learner.pack
        pack.log_every = [min(steps, _MOST_STEPS_PER_POINT) for steps in pack.log_every]
        while pack.tasks_learned < run.config.benchmark.tasks:
            learner.learn_task(viewer.after_step)
            [record] = learner.recorder.records()
            viewer.show_logs(record)
            if record["diverged_in"] is not None:
                show(f"Training reached NaN or infinity in task {record['diverged_in']}.")
                return False
            viewer.show_row(record)
            learner.snapshot()  # so that state which cannot be saved raises here, as in a sweep
        save_weights(pack, [run], dataset)
    return True


def _chosen_cell(plan: Plan, wanted: str | None) -> int:
    """Returns the wanted cell's number. The default is the first cell that uses the user's code."""
    if wanted is None:
        own = (
            number
            for number, cell in enumerate(plan.cells)
            if plan.code.sources_of(cell.confirm.typical.params())
        )
        return next(own, 0)
    entries = [cell_entry(number, cell) for number, cell in enumerate(plan.cells)]
    return one_cell_named(wanted, entries, "--cell")


class _Viewer:
    def __init__(self, show: Callable[[str], None], metrics: Sequence[str]) -> None:
        self._show, self._due, self._shown_step = show, 0.0, -1
        self._asked_for = set(map(name_of, metrics))

    def after_step(self, learner: Learner) -> None:
        if learner.pack.logs.has_points and time.monotonic() >= self._due:
            self.show_logs(learner.recorder.records()[0])
            self._due = time.monotonic() + _SECONDS_BETWEEN_LINES

    def show_logs(self, record: Record) -> None:
        new = {
            name: points[-1]
            for name, points in record.get("logs", {}).items()
            if points[-1]["step"] > self._shown_step
        }
        if new:
            self._shown_step = max(point["step"] for point in new.values())
            values = (
                f"{name} {'not finite' if each['value'] is None else format(each['value'], '.4g')}"
                for name, each in new.items()
            )
            self._show(f"  step {self._shown_step:,}:  {'  '.join(values)}")

    def show_row(self, record: Record) -> None:
        """Shows the latest row, on validation data if there is any, since what it shows guides choices."""
        scores, split = record["val"] or record["test"], "val" if record["val"] else "test"
        task = len(scores["matrix"]) - 1
        dominant = record.get("largest_class", 0) > DOMINANT_SHARE
        for name in (each for each in metrics_in(scores) if is_shown(each, self._asked_for, dominant)):
            metric, row = describe(name, scores.get("users_metrics")), (matrix_of(scores, name) or [])[task]
            decimals, mean = 1 if metric.percent else metric.decimals_for(row), value_of(name, scores)
            *shown, so_far = [
                "    –" if v is None else f"{metric.scale * v:5.{decimals}f}" for v in (*row, mean)
            ]
            title = f"after task {task}, {split} {metric.label}"
            if task and scores.get("current_only"):
                self._show(f"{title} on it: {shown[task]}")
            else:
                self._show(f"{title}: {' '.join(shown)}   mean so far {so_far.strip()}")

"""Keeps the record of each run while its pack trains."""

import copy
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Literal

from trainers.data.imbalance import largest_class_share
from trainers.engine.budget import require_kept
from trainers.engine.evaluation import Evaluation, chance_rows, evaluate, task_sizes
from trainers.engine.feature_evaluation import feature_rows
from trainers.engine.longer_records import fill_in, note_missing_next
from trainers.engine.pack import Pack
from trainers.files.final_scores import TaskScores
from trainers.metrics import catalog, users
from trainers.records import CurvePoint, Record, Row, Scores

Evaluated = Literal["val", "test"]


class Recorder:
    """Keeps the runs' records.

    When a run diverges, only its record ends. It stays in the pack, so that its pack-mates' arithmetic stays
    the same to the last bit.
    """

    def __init__(
        self,
        pack: Pack,
        records: list[Record] | None,
        sharers: int,
        clock: Callable[[], float],
        metrics: Sequence[str] = (),
    ) -> None:
        """Starts recording.

        The time on `clock` is divided among `sharers` runs. That exceeds the pack's size while one run is
        trained in place of several. The `metrics` are measured besides those that the problem always has.
        """
        self._metrics = catalog.measured(pack.problem.name, metrics)
        self._users_metrics = {
            catalog.name_of(each): users.describe_users_metric(each) for each in metrics if ":" in each
        }
        self._pack, self._sharers = pack, sharers
        self._last_test: list[Evaluation | None] = []
        self._clock, self._charged_until = clock, clock()
        self._splits: list[Evaluated] = ["val", "test"] if pack.stream.benchmark.validation else ["test"]
        self._records = records or self._blank_records()
        for record in self._records if pack.stream.group_names else ():
            record["groups"] = pack.stream.group_names
        for split in self._splits:
            for record, sizes in zip(self._records, task_sizes(pack, split), strict=True):
                if scores := record[split]:
                    scores["sizes"] = sizes
                    scores.setdefault("task_aware", [None] * len(scores["matrix"]))
                    if pack.settings[0].evaluate == "current":
                        scores["current_only"] = True
        for record, seed in zip(self._records, pack.draws.seeds.of_runs, strict=True):
            if pack.problem.has_classes:
                record["largest_class"] = largest_class_share(pack.stream.benchmark, pack.info, seed)

    def records(self) -> list[Record]:
        self._add_logs()
        self._add_costs()
        now = self._clock()
        for record in self._records:
            record["seconds"] += (now - self._charged_until) / self._sharers
        self._charged_until = now
        return copy.deepcopy(self._records)

    def final_examples(self) -> list[list[TaskScores]]:
        """Returns what each run keeps of its test examples. Call it after the last task."""
        if not self._last_test:  # the pack was restored after its last task
            on_scores = [each for each in self._metrics if each not in catalog.ON_FEATURES]
            self._last_test = evaluate(self._pack, "test", self._pack.tasks_learned, on_scores)
        return [each.examples if each else [] for each in self._last_test]

    def any_finite(self) -> bool:
        return any(record["diverged_in"] is None for record in self._records)

    def add_curve_point(self) -> None:
        task = self._pack.tasks_learned
        for scores, new in self._measure(task, self._metrics[:1]):
            point = CurvePoint(step=self._pack.steps_taken, task=task, accuracy=self._accuracies(new))
            if "acc" not in new.rows:
                point["metrics"] = new.rows
            assert scores["curve"] is not None
            scores["curve"].append(point)

    def add_matrix_row(self) -> None:
        pack = self._pack
        for scores, new in self._measure(pack.tasks_learned - 1, self._metrics):
            self._add_to_matrices(scores, new.rows)
            if new.samples:
                scores["samples"] += new.samples
            scores["matrix"].append(self._accuracies(new))
            scores["task_aware"].append(
                fmean(each for each in new.task_aware if each is not None) if new.task_aware else None
            )
        for record, stored_bytes in zip(self._records, pack.method.stored_bytes_by_run(), strict=True):
            record["stored_bytes"] = stored_bytes
            if record["diverged_in"] is None:
                record.setdefault("task_ends", []).append(pack.steps_taken)
                self._check_budget(record)

    def complete_last_row(self) -> None:
        """Measures the tasks that a longer stream has added to the latest row."""
        task = self._pack.tasks_learned - 1
        for scores, new in self._measure(task, self._metrics):
            fill_in(scores, task, new.rows)
            note_missing_next(scores, list(new.rows))

    def _add_to_matrices(self, scores: Scores, rows: dict[str, Row]) -> None:
        """Appends a row to each metric's matrix. The row is empty if the metric was not measured."""
        matrices = scores.setdefault("matrices", {})
        for name in (each for each in {**matrices, **rows} if each != "acc"):
            if name not in matrices:
                matrices[name] = [[] for _ in scores["matrix"]]
            matrices[name].append(rows.get(name, []))
        if self._users_metrics:
            scores["users_metrics"] = scores.get("users_metrics", {}) | self._users_metrics

    def _accuracies(self, evaluation: Evaluation | None) -> Row:
        rows = evaluation.rows if evaluation else {}
        return rows.get("acc") or [None] * self._pack.stream.benchmark.tasks

    def _add_costs(self) -> None:
        meter = self._pack.meter
        costs = meter.take_flops(), meter.trained_parameters(self._pack.all_optimizers())
        for record, flops, trained in zip(self._records, *costs, strict=True):
            if record["diverged_in"] is None and "flops" in record:
                record["flops"] += flops
                record["trained_parameters"] = max(record["trained_parameters"], trained)

    def _check_budget(self, record: Record) -> None:
        if (config := self._pack.configs[0]).allowances:
            by_task = record.setdefault("flops_by_task", [])
            by_task.append(record["flops"] - sum(by_task))
            require_kept(config, len(by_task) - 1, by_task[-1])

    def _add_logs(self) -> None:
        for name, points in self._pack.logs.take():
            for record, point in zip(self._records, points, strict=True):
                if record["diverged_in"] is None:
                    record.setdefault("logs", {}).setdefault(name, []).append(point)

    def _measure(self, task: int, metrics: Sequence[str]) -> list[tuple[Scores, Evaluation]]:
        """Evaluates the runs that have not diverged, and pairs each result with its record's scores."""
        self._add_logs()
        self._add_costs()
        rows = self._evaluate(task, metrics)
        self._last_test = rows["test"]
        measured = []
        for run, (record, finite) in enumerate(zip(self._records, self._pack.finite_runs(), strict=True)):
            if record["diverged_in"] is not None:
                continue
            new = [(scores, row) for split in rows if (scores := record[split]) and (row := rows[split][run])]
            if finite and len(new) == len(rows):
                measured += new
            else:
                record["diverged_in"] = task
        return measured

    def _evaluate(self, task: int, metrics: Sequence[str]) -> dict[Evaluated, list[Evaluation | None]]:
        on_scores = [each for each in metrics if each not in catalog.ON_FEATURES]
        found = {split: evaluate(self._pack, split, task + 1, on_scores) for split in self._splits}
        for metric in (each for each in metrics if each in catalog.ON_FEATURES):
            rows = feature_rows(self._pack, self._splits, metric)
            for split in self._splits:
                for evaluation, row in zip(found[split], rows[split], strict=True):
                    if evaluation:
                        evaluation.rows[metric] = row
        return found

    def _blank_records(self) -> list[Record]:
        pack = self._pack
        scores = {split: self._blank_scores(split) for split in self._splits}
        return [
            Record(
                val=scores["val"][run] if "val" in scores else None,
                test=scores["test"][run],
                diverged_in=None,
                seconds=0.0,
                stored_bytes=0,
                flops=0,
                trained_parameters=0,
            )
            for run in range(pack.runs)
        ]

    def _blank_scores(self, split: Evaluated) -> list[Scores]:
        """Returns each run's scores before training.

        Only a problem with classes has `initial` and `chance`.
        """
        pack, has_classes = self._pack, self._pack.problem.has_classes
        initial: Sequence[Evaluation | None] = [None] * pack.runs
        if has_classes or pack.problem.generates:
            initial = evaluate(pack, split, 0, ["acc"] if has_classes else self._metrics)
        chance = chance_rows(pack, split) if has_classes else [[] for _ in initial]
        blank = []
        for before, of_chance in zip(initial, chance, strict=True):
            curve: list[CurvePoint] | None = [] if pack.settings[0].eval_every else None
            blank.append(Scores(matrix=[], initial=self._accuracies(before), chance=of_chance, curve=curve))
            if pack.problem.generates:  # a pretrained model can do something before any training
                blank[-1]["initials"] = before.rows if before else {}
                blank[-1]["samples"] = list(before.samples) if before else []
        return blank

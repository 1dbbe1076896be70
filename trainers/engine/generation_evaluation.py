"""Measures a pack's language models, one run at a time."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import cast
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from trainers.data.stream import PADDING
from trainers.engine.answering import Depth, answered
from trainers.engine.kept_examples import jackknife_groups
from trainers.engine.pack import Pack
from trainers.engine.python_state import is_users_code
from trainers.files.final_scores import TaskScores
from trainers.metrics.answers import Answered, value_of
from trainers.metrics.catalog import name_of
from trainers.metrics.users import users_value_of_texts
from trainers.models.language.backbone import Generative
from trainers.models.language.decoding import greedy
from trainers.models.language.model import LanguageModel, parts_of
from trainers.records import Row, Sample, Split

# The report shows this many test examples of each of the first few tasks, and of the latest task.
_SAMPLES_OF_A_TASK, _FIRST_TASKS_SAMPLED = 2, 3
_TOKENS_OF_A_SAMPLE = 48

_results_before_training: WeakKeyDictionary[LanguageModel, dict[object, Answered]] = WeakKeyDictionary()


@dataclass
class Measured:
    """One run's results on some tasks."""

    values: dict[str, Row] = field(default_factory=dict)  # by the metric's name, then in the tasks' order
    examples: list[TaskScores] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)


def measure(pack: Pack, split: Split, tasks: range, metrics: Sequence[str]) -> list[Measured | None]:
    """Returns each run's results on these tasks, or None for a run whose losses are not finite."""
    return [
        pack.on_language_model(run, partial(_measure_run, pack, run, split, tasks, metrics))
        for run in range(pack.runs)
    ]


def answer_rows(pack: Pack, rows: Tensor, metrics: Sequence[str]) -> Answered:
    """Evaluates these rows of tokens with the first run's model, as evaluation does for a task."""
    return pack.on_language_model(0, lambda model: answered(model, rows, _depth_for(metrics)))


def examples_of(pack: Pack, run: int, task: int, split: Split) -> tuple[np.ndarray, Tensor]:
    """Returns where a run's examples of a task lie in the dataset, and their rows of tokens."""
    stream, seeds = pack.stream, pack.draws.seeds
    numbers, own = stream.examples(task, split), seeds.distinct.index(seeds.of_runs[run])
    is_example = numbers[own] != PADDING
    numbers = numbers[own, is_example].expand(len(numbers), -1)
    return stream.rows_of(numbers[0], split).cpu().numpy(), stream.fetch(numbers, task, split).x[run]


def _measure_run(
    pack: Pack, run: int, split: Split, tasks: range, metrics: Sequence[str], model: LanguageModel
) -> Measured | None:
    users = [each for each in metrics if ":" in each]
    measured, shown = Measured({name_of(each): [] for each in metrics}), list[tuple[int, Tensor]]()
    is_final = split == "test" and pack.tasks_learned == pack.stream.benchmark.tasks
    for task in tasks:
        places, rows = examples_of(pack, run, task, split)
        found = _answered_with_cache(pack, model, rows, _depth_for(metrics))
        if not np.isfinite(found.losses).all():
            return None
        scores = found.by_example()
        for metric in metrics:
            value = _users_value(metric, found) if ":" in metric else value_of(metric, scores, found.tokens)
            measured.values[name_of(metric)].append(value)
        if is_final:
            left_out = {name_of(each): _without_each_group(each, found, places) for each in users}
            kept = TaskScores(task, len(places), places, found.tokens[:, None], None, scores, left_out)
            measured.examples.append(kept)
        if task < _FIRST_TASKS_SAMPLED or task == max(pack.tasks_learned - 1, 0):
            shown += [(task, row) for row in rows[:_SAMPLES_OF_A_TASK]]
    if split == "test" and not pack.steps_in_task and not pack.stream.benchmark.text:
        measured.samples = _samples(model, shown, pack.tasks_learned)
    return measured


def _answered_with_cache(pack: Pack, model: LanguageModel, rows: Tensor, depth: Depth) -> Answered:
    """Evaluates the rows, and caches the result before training, when every run is the pretrained model."""
    config = pack.configs[0]
    if pack.tasks_learned or pack.steps_in_task or config.init or is_users_code(config.method_class):
        return answered(model, rows, depth)
    known = _results_before_training.setdefault(cast(Generative.Options, config.model).encoder(), {})
    key = hashlib.sha256(rows.cpu().numpy().tobytes()).digest(), depth, pack.device, config.train.precision
    if key not in known:
        known[key] = answered(model, rows, depth)
    return known[key]


def _depth_for(metrics: Sequence[str]) -> Depth:
    if "rouge_l" in metrics or any(":" in each for each in metrics):
        return "answers"
    return "matches" if "exact_match" in metrics else "losses"


def _users_value(metric: str, found: Answered, chosen: np.ndarray | slice = slice(None)) -> float | None:
    given, expected = (np.array(each, object)[chosen].tolist() for each in (found.given, found.expected))
    return users_value_of_texts(metric, given, expected) if given else None


def _without_each_group(metric: str, found: Answered, places: np.ndarray) -> np.ndarray:
    return np.array([_users_value(metric, found, ~group) for group in jackknife_groups(places)], np.float64)


@torch.no_grad()
def _samples(model: LanguageModel, shown: Sequence[tuple[int, Tensor]], tasks_learned: int) -> list[Sample]:
    prompting, parts = model.prompting, [parts_of(row.tolist()) for _, row in shown]
    given = greedy(model.trunk, prompting, [prompt for prompt, _ in parts], _TOKENS_OF_A_SAMPLE)

    def start_of(tokens: list[int]) -> str:
        is_whole = len(tokens) <= _TOKENS_OF_A_SAMPLE and tokens[-1] in prompting.ends
        return prompting.text_of(tokens[:_TOKENS_OF_A_SAMPLE]) + " …" * (not is_whole)

    def end_of(tokens: list[int]) -> str:
        return "… " * (len(tokens) > 2 * _TOKENS_OF_A_SAMPLE) + prompting.text_of(
            tokens[-2 * _TOKENS_OF_A_SAMPLE :]
        )

    return [
        Sample(
            task=task,
            tasks_learned=tasks_learned,
            prompt=end_of(prompt),
            expected=start_of(expected),
            given=start_of(answer),
        )
        for (task, _), (prompt, expected), answer in zip(shown, parts, given, strict=True)
    ]

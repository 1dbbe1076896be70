"""Scores a loaded winner on its run's tasks, through the same evaluation as training uses."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trainers.data.dataset import Dataset
from trainers.data.stream import Stream
from trainers.draws import Draws
from trainers.engine.answering import Depth, answered
from trainers.engine.config import Run, heads_for
from trainers.engine.evaluation import Evaluation, evaluate, example_rows, scored_examples
from trainers.engine.feature_evaluation import feature_rows
from trainers.engine.feature_watch import from_backbone, into_head
from trainers.engine.generation_evaluation import examples_of
from trainers.engine.growth import unit_places
from trainers.engine.kept_examples import final_scores_of, task_labels
from trainers.engine.longer_records import fill_in
from trainers.engine.pack import Pack
from trainers.engine.recording import Recording
from trainers.files.final_scores import FinalScores, TaskScores
from trainers.files.tensor_file import DamagedFile
from trainers.files.unpickling import UnsafePickle
from trainers.metrics.answers import Answered
from trainers.metrics.catalog import ON_FEATURES, measured
from trainers.models.language.backbone import Result
from trainers.models.language.model import LanguageModel
from trainers.models.network import ABSENT
from trainers.ops.numerics import numerics
from trainers.records import Record, Split
from trainers.seeds import Seeds
from trainers.trained import TrainedModel, UnlearnedTask


class Rescorer:
    """Scores one run's saved models. For `cka`, give them in the order of their tasks, from the first."""

    def __init__(self, run: Run, dataset: Dataset, device: torch.device) -> None:
        self._run, self._pack = run, _PackOfAWinner(run, dataset, device)

    def evaluate(self, model: TrainedModel, split: Split, metrics: Sequence[str]) -> Evaluation | None:
        """Returns the rows that the run has, or would have, after `model.tasks_learned` tasks.

        It is None if the model's outputs are not finite.
        """
        on_scores = [each for each in metrics if each not in ON_FEATURES]
        with self._holding(model) as pack:
            [found] = evaluate(pack, split, model.tasks_learned, on_scores)
            for metric in (each for each in metrics if each in ON_FEATURES):
                with _showing_features(model):
                    [row] = feature_rows(pack, [split], metric)[split]
                if found:
                    found.rows[metric] = row
        for row in found.rows.values() if found else ():
            for task in self._pack.unscored:
                row[task] = None
        return found

    def fill_gaps(
        self, record: Record, kept: Sequence[int], weights: Callable[[int], bytes], metrics: Sequence[str]
    ) -> None:
        """Measures a run's earlier rows on the tasks that were added later.

        Args:
            kept: The tasks after which the run's weights were kept, in ascending order.
            weights: Returns the weights that were kept after a task.
        """
        config, learned = self._run.config, record["went_on"][-1]
        if config.benchmark.scenario != "domain" or config.train.evaluate == "current":
            return  # the earlier weights have no heads for the new tasks, or no row has such entries
        has_all = list(kept[:learned]) == list(range(learned))
        wanted = [each for each in measured(config.benchmark.problem, metrics) if each != "cka" or has_all]
        for task in (task for task in kept if task < learned - 1):
            try:
                model = TrainedModel(weights(task))
            except (DamagedFile, UnsafePickle, ValueError):  # the entries stay None
                continue
            for split in ("val", "test") if not model.cannot_predict else ():
                if (scores := record[split]) and (found := self.evaluate(model, split, wanted)):
                    fill_in(scores, task, found.rows)

    def examples(self, model: TrainedModel, split: Split) -> FinalScores:
        """Returns the scores of all examples of the tasks that the model has learned."""
        with self._holding(model) as pack:
            return self.named([self._examples(pack, task, split) for task in range(model.tasks_learned)])

    def answers(self, model: TrainedModel, split: Split) -> list[tuple[NDArray[np.int64], Answered]]:
        """Returns, for each task that a language model has learned, its examples' rows and their answers."""
        with self._holding(model) as pack:
            tasks = (examples_of(pack, 0, task, split) for task in range(model.tasks_learned))
            depth: Depth = "losses" if pack.stream.benchmark.text else "answers"
            return [(places, answered(model.language_model, rows, depth)) for places, rows in tasks]

    def named(self, tasks: Sequence[TaskScores]) -> FinalScores:
        return final_scores_of(self._run.config.benchmark, self._pack.info, self._run.seed, tasks)

    @staticmethod
    def _examples(pack: Pack, task: int, split: Split) -> TaskScores:
        rows = example_rows(pack, task, split)[0]
        scored = scored_examples(pack, task, split)
        scores, targets = scored.scores[0].cpu().numpy(), scored.targets[0].cpu().numpy()
        predicted = scores.argmax(1) if pack.problem.has_classes else None
        return TaskScores(task, len(rows), rows, targets, predicted, scores)

    @contextmanager
    def _holding(self, model: TrainedModel) -> Iterator[Pack]:
        self._pack.hold(model)
        with numerics(self._pack.device, self._run.config.train.precision), torch.no_grad():
            yield self._pack


class _PackOfAWinner(Pack):
    """A stand-in for a pack, with only what evaluation reads. A loaded model takes the method's place."""

    def __init__(self, run: Run, dataset: Dataset, device: torch.device) -> None:
        benchmark = run.config.benchmark
        self.configs, self.runs, self.device, self.info = [run.config], 1, device, dataset.info
        self.draws = Draws(Seeds([run.seed], device))
        self.stream = Stream(benchmark, dataset, self.draws)
        self.problem, self.settings = self.stream.problem, [run.config.train]
        self.recording = Recording(device, False, run.config.method_name, dict, has_users_code=False)
        self.model = _stand_in(network=_stand_in(heads=heads_for(benchmark, dataset.info)))
        self._labels = task_labels(benchmark, dataset.info, run.seed)
        self.steps_in_task, self.learned_features = 0, {}
        self.unscored: set[int] = set()  # the later tasks for which the model has no network yet

    def hold(self, model: TrainedModel) -> None:
        def predict(x: Tensor, task: int | None) -> Tensor:
            try:
                return self._in_present_units(model.outputs_for_stream(x[0], task), model, task)[None]
            except UnlearnedTask:
                assert task is not None
                self.unscored.add(task)
                return torch.zeros(*x.shape[:2], self.model.network.heads.widths[task], device=x.device)

        model.to(self.device)
        self._held = model
        self.method, self.unscored = _stand_in(predict=predict), set()
        self.tasks_learned, self.task = model.tasks_learned, model.tasks_learned - 1

    def on_language_model(self, run: int, function: Callable[[LanguageModel], Result]) -> Result:
        return function(self._held.language_model)

    def _in_present_units(self, outputs: Tensor, model: TrainedModel, task: int | None) -> Tensor:
        """Pads outputs to the present heads, as weights saved before the stream grew may lack units."""
        heads = self.model.network.heads
        if heads.scenario == "class":
            seen = heads.classes_before(self.stream.tasks_met(self.task))
            return outputs[:, :seen] if len(model.labels) < heads.tasks else outputs
        width = heads.units if task is None else heads.widths[task]
        if outputs.shape[1] >= width:
            return outputs
        then, now = model.labels or [[*model.targets]] * heads.tasks, self._labels
        own = slice(None) if task is None else slice(task, task + 1)
        placed = outputs.new_full((len(outputs), width), ABSENT)
        placed[:, unit_places(then[own], now[own], heads)] = outputs
        return placed


def _stand_in(**attributes: Any) -> Any:
    return SimpleNamespace(**attributes)


@contextmanager
def _showing_features(model: TrainedModel) -> Iterator[None]:
    """Lets `feature_watch` see into ordinary modules, as it sees into a pack's model."""

    def on_features(module: nn.Module, inputs: Any, features: Tensor) -> None:
        from_backbone(features[None])

    def on_head(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        into_head(inputs[0][None])

    hooks = []
    networks: Any = () if model.has_own_predict else model.networks
    for network in networks:
        backbone = getattr(network.features, "inner", network.features)
        hooks += [
            backbone.register_forward_hook(on_features),
            network.output.register_forward_pre_hook(on_head),
        ]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()

"""Trains a user's model briefly on made-up examples, so that `validate` finds errors before a sweep."""

import traceback
from dataclasses import replace

import numpy as np
import torch

from trainers.config.options import OptionError
from trainers.data.benchmark import Benchmark
from trainers.data.dataset import Dataset, DatasetInfo, Examples, Groups
from trainers.data.splits import TaskSizes
from trainers.engine.config import Config, Run
from trainers.engine.evaluation import evaluate
from trainers.engine.loop import learn_next_task
from trainers.engine.pack import Pack
from trainers.importing import summary_of
from trainers.layers import module
from trainers.seeds import CPU


def rehearse(config: Config, info: DatasetInfo) -> None:
    """Trains two tasks, each a batch of three and a shorter one. Raises `OptionError` if the model fails."""
    on_one = trains_on_one(config, info)
    config.network(info).backbone.check_passes(on_one)
    given, random = config.benchmark, np.random.default_rng(0)
    labels = np.arange(4).repeat([2, 2 if on_one else 3] * 2)
    inputs, groups = random.random((len(labels), *given.input_shape(info)), np.float32), None
    examples = Examples(inputs, labels)
    if info.target_names:  # then the two tasks are groups
        examples = Examples(inputs, 0 * labels, np.outer(labels % 2, np.ones(len(info.target_names))))
        groups = Groups((0, 1), labels // 2, labels // 2)
    dataset = Dataset(examples, examples, peak=1, groups=groups, target_names=info.target_names)
    benchmark = Benchmark.model_validate(
        {"dataset": "rehearsal", "stream": "groups" if groups else "split", "tasks": 2, "validation": 0}
        | given.model_dump(include={"problem", "scenario", "task_free"})
    )
    train = config.train.at_task(1).changed({"epochs": 1, "batch_size": 3})
    model = config.model.model_copy(update={"init": None}) if config.init else config.model
    small = replace(config, benchmark=benchmark.fitted(dataset.info), model=model, train=train)
    runs = [Run(small, seed) for seed in range(1 + small.network(dataset.info).backbone.stackable)]
    try:
        with torch.no_grad():
            pack = Pack(runs, dataset, CPU)
            pack.longest_phase = 1
            for task in range(2):
                list(learn_next_task(pack))
                evaluate(pack, "test", task + 1)
    except Exception as error:
        # An error in a user's method is ignored here, as it may only be due to the made-up data.
        in_model = any(
            frame.filename == module.__file__ for frame in traceback.extract_tb(error.__traceback__)
        )
        if in_model or config.method_class.__module__.startswith("trainers."):
            problem = f"{config.model_name} fails under {config.method_name}: {summary_of(error)}"
            raise OptionError("model.name", problem) from error


def trains_on_one(config: Config, info: DatasetInfo) -> bool:
    """Returns whether a training batch holds a single example, as an epoch's last one may."""
    examples = config.method_class.examples_per_task(TaskSizes(config.benchmark, info, 0), config.method)
    trains = [config.train.at_task(0), config.train.at_task(1)]
    return any(
        train.batch_size == 1 or (train.epochs and count % train.batch_size == 1)
        for task, count in enumerate(examples)
        for train in [trains[task > 0]]
    )

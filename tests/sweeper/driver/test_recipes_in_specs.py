"""The keys for streams and recipes, from a spec to its results."""

import jsonschema
import pytest

import sweeper
from tests.support.sweeps import SMALL, finished

SPEC = {
    "name": "small",
    "benchmark": {
        **{"dataset": "digits", "stream": "split", "scenario": "class", "classes_per_task": [4, 2, 2]},
        "class_order": [9, 8, 7, 6, 5, 4, 3, 2],
    },
    "model": {"width": 16, "head": "cosine", "batch_norm": True},
    "method": {"name": "derpp", "memory_per_class": 3, "alpha": {"grid": [0.5, {"per_task": [0, 1]}]}},
    "train": {
        **{"optimizer": "adamw", "steps": 6, "schedule": "multistep", "milestones": [4], "eval_every": 3},
        "first_task": {"steps": 9, "lr": {"loguniform": [1e-3, 0.1]}},
    },
    "search": {"trials": 4, "sampler": "random", "pruner": "halving"},
}
NEW_METRICS = ["pooled_acc", "pooled_incremental_acc", "task_aware_acc", "anytime_acc"]


@pytest.mark.parametrize("objective", NEW_METRICS)
def test_each_new_metric_picks_the_winner(objective, tmp_path):
    finished(tmp_path, {"search.objective": objective}, spec=SPEC)
    sweep = sweeper.load("small", home=tmp_path)
    runs = [row for row in sweep.results().to_pylist() if row["state"] == "complete"]
    for cell in sweep.best().to_pylist():
        values = [run["val"][objective] for run in runs if run["cell"] == cell["cell"]]
        assert len(values) == 2 and cell["val"][objective]["mean"] == max(values)


def test_lists_and_nested_keys_reach_the_tables_the_report_and_the_winners_spec(tmp_path):
    jsonschema.validate(SPEC, sweeper.schema())
    assert sweeper.validate(SPEC).steps == 2 * 4 * (9 + 6 + 6)
    finished(tmp_path, spec=SPEC)
    sweep = sweeper.load("small", home=tmp_path)
    best = sweep.best().to_pylist()
    assert [cell["grid"]["method.alpha"] for cell in best] == ["0.5", '{"per_task": [0, 1]}']
    assert "first_task.lr" in sweep.report()
    finished(tmp_path, spec=sweep.spec(1))
    [again] = sweeper.best("small-best-1", home=tmp_path).to_pylist()
    assert again["params"]["train.first_task.lr"] == best[1]["params"]["train.first_task.lr"]
    assert again["test"]["acc"]["mean"] == pytest.approx(best[1]["test"]["acc"]["mean"], abs=0.02)


def test_setting_one_size_of_a_memory_drops_the_other():
    assert sweeper.validate(SPEC, set={"method.memory": 20}).cells == 2


SPLIT = {"benchmark.stream": "split", "benchmark.scenario": "class"}


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        (SPLIT | {"benchmark.classes_per_task": [4, 2]}, "classes_per_task: lists 2 tasks, but `tasks` is 3"),
        (SPLIT | {"benchmark.classes_per_task": [8, 2, 2]}, "needs 12 classes, but digits has 10"),
        (SPLIT | {"benchmark.classes_per_task": [4, 0, 2]}, "classes_per_task: 0 is out of range"),
        (SPLIT | {"benchmark.classes_per_task": [4, 2.5, 2]}, "classes_per_task: a list holds"),
        (
            SPLIT | {"benchmark.base_classes": 5},
            "tasks: the 5 classes after .* 2 other tasks. Use one of 2, 6",
        ),
        (SPLIT | {"benchmark.base_classes": 10}, "base_classes: leaves nothing"),
        ({"benchmark.base_classes": 4}, "base_classes: .*Use `stream: split`"),
        ({"benchmark.overlap": 0.1}, "overlap: .*Use `stream: split`"),
        ({"benchmark.class_order": [1, 2, 1]}, "class_order: 1 appears twice"),
        ({"benchmark.class_order": [1, 10]}, "class_order: digits has no class `10`"),
        ({"benchmark.class_order": "nympy"}, "class_order: .*Did you mean `numpy`"),
        ({"benchmark.normalize": "imagenet"}, "normalize: ImageNet's moments are of RGB"),
        ({"benchmark.normalize": "imagnet"}, "normalize: .*Did you mean `imagenet`"),
        ({"benchmark.task_free": True, "benchmark.scenario": "task"}, "task_free: the task scenario"),
        ({"benchmark.task_free": True, "method.name": "ewc"}, "ewc needs the boundaries"),
        ({"benchmark.task_free": True, "method.name": "er"}, "Use `selection: reservoir`"),
        (
            {"benchmark.task_free": True, "train.lr_decay": {"choice": [1, 0.5]}},
            "lr_decay: acts at the boundaries",
        ),
        ({"benchmark.task_free": True, "train.lr": {"per_task": [1, 2]}}, "lr: acts at the boundaries"),
        (
            SPLIT | {"benchmark.tasks": 2, "benchmark.overlap": 0.1, "method.name": "icarl"},
            "icarl needs each class",
        ),
        ({"train.milestones": [3]}, "train.milestones: act only under"),
        ({"train.schedule": "multistep"}, "train.schedule: `multistep` needs `milestones`"),
        (
            {"train.schedule": "multistep", "train.milestones": [1.5]},
            "milestones: takes a list of whole numbers",
        ),
        ({"train.first_task.epocs": 3}, "train.first_task.epocs: unknown key `epocs`. Did you mean `epochs`"),
        ({"train.first_task.lr": -1}, "train.first_task.lr: -1 is out of range"),
        ({"train.first_task": {"epochs": 2, "steps": 2}}, "train.first_task.steps: `epochs` and `steps`"),
        ({"train.first_task.epochs": 2, "train.warmup": 2}, "first_task: counts epochs.*first_task.warmup"),
        ({"train.batch_size": {"per_task": [1, 2]}}, "train.batch_size: cannot take a value per task"),
        ({"train.lr": {"per_task": [0.1, -1]}}, "train.lr: -1 is out of range"),
        ({"train.lr": {"per_task": 0.1}}, "train.lr: `per_task` takes a list"),
        ({"train.lr": {"pertask": [0.1]}}, "Did you mean `per_task`"),
        ({"train.lr": {"per_task": [1, 2, 3, 4]}}, "train.lr: has 4 values for 3 task"),
        ({"method": {"name": "er", "memory": 9, "memory_per_class": 2}}, "memory_per_class: .*Remove one"),
        ({"method": {"name": "agem", "reference_batch": 9, "replay_batch": 2}}, "replay_batch: .*Remove one"),
        ({"method.name": "xdg", "benchmark.scenario": "task", "model": {"name": "linear"}}, "has none"),
        ({"search.objective": "anytime_acc", "train.lr": {"choice": [1, 2]}}, "Set train.eval_every"),
        ({"search.objective": "task_aware_acc", "train.lr": {"choice": [1, 2]}}, "on a split stream only"),
    ],
)
def test_mistakes(changes, complaint):
    with pytest.raises(sweeper.BadInput, match=complaint):
        sweeper.validate(SMALL, set=changes)

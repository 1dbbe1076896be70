"""Advice for a list that was given to a key which takes one value."""

from collections.abc import Callable
from typing import Any

from sweeper.spec.notation import written


def list_advice(key: str, values: list[Any], fits: Callable[[Any], bool]) -> str:
    """Returns advice for a list given to a key of one value. It advises only values that `fits` accepts."""
    if not values:
        return "Give one, or remove the key"
    if len(values) == 1 and fits(values[0]):
        return f"Write {written(values[0])}"
    readings, sure = _other_readings(key, values)
    shown = written(values)
    if not sure and len(set(map(written, values))) == len(values) and all(map(fits, values)):
        readings.append(f"To compare them, write {{grid: {shown}}}")
    if not sure and fits({"per_task": values}):
        readings.append(f"For a value per task, write {{per_task: {shown}}}")
    return ". ".join(readings) or "Give one of them"


def _other_readings(key: str, values: list[Any]) -> tuple[list[str], bool]:
    """Returns other readings of a list, and whether they are so likely that an axis needs no mention."""
    section, name = key.partition(".")[0], key.rpartition(".")[2]
    shown, whole = written(values), all(type(value) is int for value in values)
    match section, name:
        case "benchmark", "tasks" if all(isinstance(value, list) for value in values):
            order, counts = [each for task in values for each in task], [len(task) for task in values]
            keys = f"`class_order: {written(order)}` and `classes_per_task: {counts}`"
            return [f"For these classes in each task, write {keys} instead"], True
        case "benchmark", "tasks" | "base_classes" if whole and max(values) <= 1000:
            return [f"For each task's number of classes, write `classes_per_task: {shown}` instead"], False
        case "benchmark", "tasks" | "group":
            keys = f"`stream: groups`, name their column in `group`, and write `group_order: {shown}`"
            return [f"For a task for each of these values, use {keys}"], name == "tasks" or whole
        case "benchmark", "label":
            return [
                f"For the classes to use, write `class_order: {shown}`; for the inputs, `features`"
            ], whole
        case "benchmark", "image_size" if len(values) in (2, 3) and whole:
            return ["Images are resized to squares: give one side"], len(set(values)) < len(values)
        case "benchmark", "augment":
            return [
                "For several, join them, as in `resized_crop+flip`. For crops and flips, write `true`"
            ], False
        case "benchmark", "normalize" if not all(isinstance(value, bool | str) for value in values):
            return ["Moments cannot be given: write `true` for the training set's, or `imagenet`"], True
        case "benchmark", "validation" if _adds_up_to_one(values):
            return [
                "Give only the share of the training data to hold out; the dataset has its test data"
            ], True
        case "benchmark", "seed":
            return [f"For a run with each, write `seeds: {shown}` at the top"], False
        case "model", "width" | "depth" | "multiplier" if whole and (name == "width" or min(values) > 8):
            same = f"`width: {max(values)}` and, in `mlp`, `depth: {len(values)}`"
            return [
                f"Layers share one width, as in {same}; a width per layer needs a model of your own"
            ], False
        case "train", "epochs" | "steps" if whole and len(set(values[1:])) == 1 and "first_task" not in key:
            keys = f"`{name}: {values[1]}` and `first_task: {{{name}: {values[0]}}}`"
            return [f"For a first task of its own length, write {keys}"], False
        case "train", "schedule" | "lr_decay" | "gamma" if whole and min(values) > 1:
            return [
                f"To lower the rate at these epochs, write `schedule: multistep, milestones: {shown}`"
            ], True
    return [], False


def _adds_up_to_one(values: list[Any]) -> bool:
    return all(isinstance(value, float) for value in values) and abs(sum(values) - 1) < 1e-6
